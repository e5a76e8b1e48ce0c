//! Catalogs, whose tables are compared with the same rows in DataFusion's own.

mod attaching;
mod shop;
mod tables;
mod views;
