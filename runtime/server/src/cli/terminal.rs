//! Text for a terminal or a log.

use std::fmt::Write;

const WIDTH: usize = 100;

/// Escapes whatever could move a cursor, forge a line or reorder one. The escapes are JSON's, so a JSON
/// document stays one.
pub(super) fn printable(text: &str) -> String {
    let mut safe = String::with_capacity(text.len());
    for character in text.chars() {
        match character {
            '\n' => safe.push_str("\\n"),
            '\0'..='\x1f'
            | '\x7f'..='\u{9f}'
            | '\u{61c}'
            | '\u{200e}'
            | '\u{200f}'
            | '\u{2028}'..='\u{202e}'
            | '\u{2066}'..='\u{2069}' => {
                let _ = write!(safe, "\\u{:04x}", u32::from(character));
            }
            _ => safe.push(character),
        }
    }
    safe
}

/// The same for a message that is meant to have several lines.
pub(super) fn printable_lines(text: &str) -> String {
    text.lines().map(|line| printable(line) + "\n").collect()
}

pub(super) fn counted(count: u64, noun: &str) -> String {
    format!("{} {noun}{}", indicatif::HumanCount(count), if count == 1 { "" } else { "s" })
}

/// Lines that break only between pieces. The first starts with `indent`, and the others with `hanging`.
pub(super) fn wrapped<'a>(indent: &str, hanging: &str, pieces: impl Iterator<Item = &'a str>) -> String {
    let (mut lines, mut line) = (String::new(), indent.to_owned());
    for piece in pieces.map(printable) {
        if !line.trim().is_empty() && line.chars().count() + piece.trim_end().chars().count() > WIDTH {
            lines.extend([line.trim_end(), "\n"]);
            line = hanging.to_owned();
        }
        line += &piece;
    }
    lines + line.trim_end() + "\n"
}

pub(super) fn prose(indent: &str, text: &str) -> String {
    wrapped(indent, indent, text.split_inclusive(' '))
}

/// A page about one thing: its heading, what it is, and those of its titled lists that have any lines.
pub(super) fn sections<'a>(
    heading: String,
    description: &str,
    lists: impl IntoIterator<Item = (&'a str, String)>,
) -> String {
    let description = description.lines().map(|line| prose("", line)).reduce(|all, line| all + &line);
    let lists = lists.into_iter().filter(|(_, lines)| !lines.is_empty());
    let lists = lists.map(|(title, lines)| format!("{title}:\n{lines}"));
    Vec::from_iter([heading].into_iter().chain(description).chain(lists)).join("\n")
}

/// Lines whose cells start below one another.
pub(super) fn columns<const N: usize>(indent: &str, rows: Vec<[String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().map(|row| row.map(|cell| printable(&cell))).collect();
    let width = |column: usize| rows.iter().map(|row| row[column].chars().count()).max().unwrap_or(0);
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells = row.iter().zip(widths).map(|(cell, width)| {
            // `format!` panics on a width past 65,535.
            cell.clone() + &" ".repeat(width + 2 - cell.chars().count())
        });
        format!("{indent}{}\n", cells.collect::<String>().trim_end())
    };
    rows.iter().map(line).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn control_characters_are_escaped_as_json_would() {
        let text = "é\x1b[2J\n\r\x7f\u{9b}\u{202e}河";
        assert_eq!(printable(text), r"é\u001b[2J\n\u000d\u007f\u009b\u202e河");
        assert_eq!(serde_json::from_str::<String>(&format!("\"{}\"", printable(text))).unwrap(), text);
        assert_eq!(
            columns("", vec![["\x07".into(), "a".into()], ["b".into(), "c".into()]]),
            "\\u0007  a\nb       c\n"
        );
    }
}
