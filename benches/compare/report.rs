//! The table, in Markdown. It is printed row by row, so its columns have fixed widths.

use crate::measure::{Case, Comparison, Spread};

const COLUMNS: [(&str, usize); 6] =
    [("Case", 42), ("Unit", 24), ("Ours", 22), ("Baseline", 18), ("Its figure", 22), ("Ours / baseline", 17)];

pub fn header(rounds: u32, quick: bool) -> String {
    let caption = if quick {
        "A quick run: every result is checked, but the figures mean nothing.".to_owned()
    } else {
        format!(
            "Medians of {rounds} interleaved rounds, with quartiles. ↑: more is better. ↓: less is better.\n\
             So a ratio above 1 is a gain on a ↑ row, and a cost on a ↓ row. \"Ten times\" should take about 10 times\n\
             as long, in the same memory. docs/performance.md explains each case. All of them take 7 minutes."
        )
    };
    let titles = line(COLUMNS.map(|(title, _)| title.to_owned()));
    let rule = line(COLUMNS.map(|(_, width)| "-".repeat(width)));
    format!("{caption}\n\n{titles}\n{rule}")
}

pub fn row(case: &Case, Comparison { measure, ours, baseline_name, baseline, ratio }: &Comparison) -> String {
    line([
        case.name.clone(),
        format!("{} {}", if measure.more_is_better() { '↑' } else { '↓' }, measure.unit()),
        figure(ours),
        (*baseline_name).to_owned(),
        figure(baseline),
        figure(ratio),
    ])
}

fn figure(&Spread { low, median, high }: &Spread) -> String {
    let decimals = [10.0, 100.0].into_iter().filter(|&bound| median < bound).count();
    format!("{median:.decimals$} ({low:.decimals$}-{high:.decimals$})")
}

fn line(cells: [String; COLUMNS.len()]) -> String {
    let cells: String =
        cells.iter().zip(COLUMNS).map(|(cell, (_, width))| format!(" {cell:width$} |")).collect();
    format!("|{cells}")
}
