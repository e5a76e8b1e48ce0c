//! The data directory as a catalog: each Parquet file or dataset in it is a table.

use std::collections::{BTreeSet, HashMap};
use std::path::Path;

use anabranch_core::catalog::{Catalog, MAIN, Schema, Table};
use anabranch_core::{Error, Result};

use crate::{Access, DataDir};

const EXTENSIONS: [&str; 3] = ["parquet", "parq", "pq"];
/// Wide enough for those, in any case.
const CANDIDATES: &str = "**/*.[pP]*";

/// A catalog of this name, whose schema `main` has a table for each Parquet file in the data directory, and for each
/// folder there that holds any. It looks at each attach, and needs [`read_parquet`](crate::read_parquet).
pub fn parquet_tables(access: &Access, catalog: &str) -> Result<Catalog> {
    let data_dir = access.data_dir()?.clone();
    Ok(Catalog::new(catalog).on_attach(move |_| {
        let data_dir = data_dir.clone();
        async move {
            let tables =
                tokio::task::spawn_blocking(move || tables(&data_dir)).await.map_err(Error::failed)??;
            Ok(vec![Schema::new(MAIN).with_tables(tables)])
        }
    }))
}

/// A file or a folder at the top of the directory.
#[derive(PartialEq, Eq, PartialOrd, Ord)]
struct Source<'a> {
    path: &'a str,
    is_folder: bool,
}

fn tables(data_dir: &DataDir) -> Result<Vec<Table>> {
    let files =
        data_dir.0.any_matching(Path::new(CANDIDATES)).map_err(|error| error.of("the data directory"))?;
    let sources: BTreeSet<_> = files.iter().filter_map(|file| Source::of(&file.path)).collect();
    // `orders.parquet` beside a folder `orders` keeps its whole name. Of names that differ only by case, none is SQL's.
    let stems = counts(sources.iter().map(Source::stem));
    let name = |source: &Source| {
        if stems[&source.stem().to_ascii_lowercase()] == 1 { source.stem() } else { source.path }.to_owned()
    };
    let names = Vec::from_iter(sources.iter().map(name));
    let uses = counts(names.iter().map(String::as_str));
    let named = sources.iter().zip(&names).filter(|(_, name)| uses[&name.to_ascii_lowercase()] == 1);
    let table = |(source, name): (&Source, &String)| {
        Table::new(name, "read_parquet")
            .with_arg("path", source.path)
            .with_arg("hive_partitioning", source.is_folder)
    };
    Ok(named.map(table).collect())
}

fn counts<'a>(names: impl Iterator<Item = &'a str>) -> HashMap<String, usize> {
    names.fold(HashMap::new(), |mut counts, name| {
        *counts.entry(name.to_ascii_lowercase()).or_default() += 1;
        counts
    })
}

impl<'a> Source<'a> {
    fn of(file: &'a Path) -> Option<Self> {
        let extension = file.extension()?.to_str()?;
        let path = file.iter().next()?.to_str()?;
        let source = Self { path, is_folder: Path::new(path) != file };
        is_parquet(extension).then_some(source)
    }

    /// Spark names its folders as files, too.
    fn stem(&self) -> &'a str {
        self.path
            .rsplit_once('.')
            .filter(|(_, extension)| is_parquet(extension))
            .map_or(self.path, |(stem, _)| stem)
    }
}

fn is_parquet(extension: &str) -> bool {
    EXTENSIONS.iter().any(|known| known.eq_ignore_ascii_case(extension))
}
