//! Parquet files inside the data directory: `read_parquet` and `write_parquet`, which are COPY formats too.
//!
//! Each format has its function's name, because DuckDB keeps only the first of two formats that share one.

mod copy;
mod piece;
mod pruning;
mod read;
mod tables;
mod types;
mod write;

pub use read::read_parquet;
pub use tables::parquet_tables;
pub use write::write_parquet;
