//! Anabranch's built-in functions. But for extension types and the reading and writing of files, they use only the
//! public API, so each is an example of it.

mod access;
mod data_dir;
mod distinct;
mod echo;
mod explode;
mod extension;
mod http;
mod leaves;
mod parquet;
mod profile;
mod sequence;
mod sessionize;
mod sha256;
mod sum;
mod values;

use anabranch_core::Function;

pub use self::access::Access;
pub use self::data_dir::{DataDir, NewFile};
pub use self::distinct::approx_distinct;
pub use self::echo::echo;
pub use self::explode::explode;
pub use self::http::http;
pub use self::parquet::{parquet_tables, read_parquet, write_parquet};
pub use self::profile::profile;
pub use self::sequence::sequence;
pub use self::sessionize::sessionize;
pub use self::sha256::sha256;
pub use self::sum::{partial_sum, sum_columns};

/// Every built-in function. Those that touch files or hosts reach only what `access` allows.
pub fn all(access: &Access) -> Vec<Function> {
    let computing = [
        approx_distinct(),
        echo(),
        explode(),
        partial_sum(),
        profile(),
        sequence(),
        sessionize(),
        sum_columns(),
    ];
    let files = [read_parquet(access), write_parquet(access)];
    computing.into_iter().chain(sha256()).chain(files).chain(http(access)).collect()
}
