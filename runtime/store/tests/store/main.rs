//! One suite for every back end, and what only a file or a database can get wrong.

mod attempts;
mod chunk_bytes;
mod counts;
#[cfg(feature = "postgres")]
mod failover;
mod fixture;
#[cfg(feature = "postgres")]
mod garbage;
mod jobs;
mod leases;
#[cfg(feature = "postgres")]
mod pooler;
#[cfg(feature = "postgres")]
mod postgres;
mod probe;
mod queue;
mod results;
mod seal;
mod sqlite_file;
mod turns;

/// Runs each named `async fn(Fixture)` of the calling module against every back end.
macro_rules! on_every_back_end {
    ($($test:ident),+ $(,)?) => {
        $crate::on_every_back_end!(@on memory: $($test)+);
        $crate::on_every_back_end!(@on spilling: $($test)+);
        $crate::on_every_back_end!(that is durable: $($test),+);
    };
    (that is durable: $($test:ident),+ $(,)?) => {
        $crate::on_every_back_end!(@on sqlite: $($test)+);

        #[cfg(feature = "postgres")]
        mod postgres {
            $(
                #[tokio::test]
                #[ignore = "needs PostgreSQL, which .ci/run installs"]
                async fn $test() {
                    super::$test($crate::fixture::Fixture::postgres().await).await;
                }
            )+
        }
    };
    (@on $back_end:ident: $($test:ident)+) => {
        mod $back_end {
            $(
                #[tokio::test]
                async fn $test() {
                    super::$test($crate::fixture::Fixture::$back_end()).await;
                }
            )+
        }
    };
}
use on_every_back_end;
