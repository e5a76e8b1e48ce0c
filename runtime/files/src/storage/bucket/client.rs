//! Requests to S3, from code that blocks.

use std::sync::{LazyLock, mpsc};
use std::time::Duration;
use std::{env, io};

use object_store::aws::AmazonS3ConfigKey as Key;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ClientConfigKey, RetryConfig};
use tokio::runtime::{Builder, Runtime};

use crate::{Error, Result};

/// With the default back-off, a server that is gone is given up on within seconds.
const MAX_RETRIES: usize = 6;
const RETRY_TIMEOUT: Duration = Duration::from_secs(60);

/// A caller's runtime may have one thread, which is the one that waits.
static THREADS: LazyLock<io::Result<Runtime>> =
    LazyLock::new(|| Builder::new_multi_thread().thread_name("anabranch-s3").enable_all().build());

/// A client as the `AWS_*` variables describe it.
pub(super) fn connect(bucket: &str) -> Result<AmazonS3> {
    let retry = RetryConfig { max_retries: MAX_RETRIES, retry_timeout: RETRY_TIMEOUT, ..Default::default() };
    let mut builder = AmazonS3Builder::from_env().with_bucket_name(bucket).with_retry(retry);
    check_credentials(&builder)?;
    // AWS's own tools take an http:// endpoint at its word.
    let endpoint = builder.get_config_value(&Key::S3Endpoint).or(builder.get_config_value(&Key::Endpoint));
    if endpoint.is_some_and(|url| url.starts_with("http://")) && env::var_os("AWS_ALLOW_HTTP").is_none() {
        builder = builder.with_config(Key::Client(ClientConfigKey::AllowHttp), "true");
    }
    anabranch_tls::install_provider();
    builder.build().map_err(|error| Error::invalid(format!("the AWS_* variables are of no use: {error}")))
}

/// With no credentials the crate would ask a cloud's metadata address, where a laptop only waits.
fn check_credentials(builder: &AmazonS3Builder) -> Result<()> {
    let has = |key| builder.get_config_value(&key).is_some();
    let says = |name, word: &str| env::var(name).is_ok_and(|value| value.eq_ignore_ascii_case(word));
    let is_named = has(Key::AccessKeyId)
        || has(Key::SecretAccessKey)
        || (has(Key::WebIdentityTokenFile) && has(Key::RoleArn))
        || has(Key::ContainerCredentialsRelativeUri)
        || (has(Key::ContainerCredentialsFullUri) && has(Key::ContainerAuthorizationTokenFile));
    if is_named || says("AWS_SKIP_SIGNATURE", "true") || says("AWS_EC2_METADATA_DISABLED", "false") {
        return Ok(());
    }
    Err(Error::invalid(
        "S3 needs AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; or set AWS_SKIP_SIGNATURE=true for a public \
         bucket, or AWS_EC2_METADATA_DISABLED=false for the role of an EC2 instance",
    ))
}

/// Runs a request, and waits for it.
pub(super) fn wait<T: Send + 'static>(request: impl Future<Output = T> + Send + 'static) -> Result<T> {
    let threads = THREADS.as_ref().map_err(Error::unavailable)?;
    let (sender, answer) = mpsc::sync_channel(1);
    threads.spawn(async move { sender.send(request.await).is_ok() });
    answer.recv().map_err(|_| Error::unavailable("the S3 client panicked"))
}

impl From<object_store::Error> for Error {
    fn from(error: object_store::Error) -> Self {
        let mut text = error.to_string();
        let code = text.split_once("<Code>").and_then(|(_, rest)| rest.split_once("</Code>"));
        let code = code.map(|(code, _)| code.to_owned());
        // The rest of an answer can quote the request, with its session token.
        text.truncate(text.find('<').unwrap_or(text.len()));
        let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
        let cause = code.or_else(|| Some(causes.last()?.downcast_ref::<io::Error>()?.to_string()));
        let message = format!("{}: {}", text.trim_end_matches([' ', ':']), cause.unwrap_or_default());
        let message = message.trim_end_matches([' ', ':']);
        let says = |status: &str| text.contains(&format!("status code: {status}"));
        match error {
            _ if says("401") || says("403") => Self::not_permitted(message),
            object_store::Error::Generic { .. } if !says("4") || says("429") => Self::unavailable(message),
            _ => Self::invalid(message),
        }
    }
}
