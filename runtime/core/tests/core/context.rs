//! What a call carries to its handler: settings, secrets, hints and COPY.

use std::marker::PhantomData;
use std::sync::Arc;

use anabranch_core::arrow::array::{AsArray, StringArray};
use anabranch_core::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use anabranch_core::front_end::{Negotiation, negotiate};
use anabranch_core::*;
use anabranch_store::{MemoryStore, Store};
use futures::stream;

use crate::support::*;

fn text_schema() -> SchemaRef {
    Arc::new(Schema::new(vec![Field::new("text", DataType::Utf8, false)]))
}

/// Checks the call with one closure, and gives one row: what the other says of its context.
struct Probe<A>(fn(&Bind<A>) -> Result<()>, fn(&Context<A>) -> String, PhantomData<A>);

impl<A: Args> TableFunction for Probe<A> {
    type Args = A;
    type Piece = bool;

    async fn bind(&self, bind: &mut Bind<A>) -> Result<Schema> {
        self.0(bind).map(|()| Schema::clone(&text_schema()))
    }

    async fn plan(&self, _: &Context<A>) -> Result<Vec<bool>> {
        Ok(vec![true])
    }

    async fn next(&self, cx: &Context<A>, due: &mut bool) -> Result<Option<Output>> {
        let text = Arc::new(StringArray::from(vec![self.1(cx)]));
        std::mem::take(due).then(|| cx.batch([text as _]).map(Output::new)).transpose()
    }
}

fn probe<A: Args>(bind: fn(&Bind<A>) -> Result<()>, report: fn(&Context<A>) -> String) -> Function {
    Function::table("f", Probe(bind, report, PhantomData))
}

async fn report_of(execution: &Execution) -> Result<String> {
    let rows = execution.substream(0, None, stream::empty()).await?.into_rows().concat().await?;
    Ok(rows.column(0).as_string::<i32>().value(0).to_owned())
}

/// Goes through the store, so that all that a call carries is also shown to survive it.
async fn report(function: &Function, call: Call) -> Result<String> {
    let runtime = runtime([function.clone()]);
    let id = runtime.open(call.clone()).await?.id();
    report_of(&runtime.execution(id, "").await?.with_secrets(call.secrets().to_vec())).await
}

#[derive(Args)]
struct Tuned {
    #[arg(setting, ge = 1)]
    threshold: i64,
    count: i64,
    #[arg(setting, default = "fast")]
    mode: String,
}

#[tokio::test]
async fn settings_are_typed_and_a_missing_required_one_fails_bind() {
    let tuned = probe::<Tuned>(
        |_| Ok(()),
        |cx| format!("{} {} {}", cx.args().threshold, cx.args().count, cx.args().mode),
    );
    assert_eq!((tuned.signature().as_str(), tuned.settings().len()), ("f(count: Int64)", 2));
    let call = || Call::new("f").positional(7);
    assert_eq!(report(&tuned, call().setting("threshold", "3")).await.unwrap(), "3 7 fast");
    for (call, fragment) in [
        (call(), "setting `threshold` is required"),
        (call().setting("threshold", 0), "setting `threshold` must be >= 1"),
        (call().setting("treshold", 1), "did you mean `threshold`?"),
        (call().arg("threshold", 1), "has no argument `threshold`"),
    ] {
        assert_fails(report(&tuned, call).await, "invalid_argument", fragment);
    }
}

#[tokio::test]
async fn hints_reach_the_handler_unchanged_and_a_binding_one_is_never_ignored() {
    let plain = probe::<()>(|_| Ok(()), |cx| format!("{:?}", (cx.order_by(), cx.sample(), cx.at())));
    let mut order = OrderBy::new("text");
    (order.descending, order.limit) = (true, Some(12));
    let (sample, at) = (Sample::new(12.5, Some(42)), At::new("VERSION", "3"));
    let call = Call::new("f").order_by(order.clone()).sample(sample).at(at.clone());
    let willing = plain.clone().with_sampling().with_time_travel();
    assert_eq!(
        report(&willing, call).await.unwrap(),
        format!("{:?}", (Some(&order), Some(sample), Some(&at)))
    );

    report(&plain, Call::new("f").order_by(order)).await.unwrap();
    assert_fails(
        report(&plain, Call::new("f").sample(sample)).await,
        "invalid_argument",
        "cannot take a sample",
    );
    assert_fails(report(&plain, Call::new("f").at(at)).await, "invalid_argument", "no history");
    assert_fails(
        report(&willing, Call::new("f").sample(Sample::new(f64::NAN, None))).await,
        "invalid_argument",
        "0 to 100",
    );
}

#[derive(Args)]
struct File {
    path: String,
}

fn s3(path: &str) -> SecretLookup {
    SecretLookup::of_type("s3").for_path(path)
}

#[tokio::test]
async fn a_secret_is_chosen_by_name_type_and_longest_scope() {
    let chosen = probe::<()>(
        |_| Ok(()),
        |cx| {
            let any = || SecretLookup::of_type("s3");
            let lookups = [
                s3("s3://a/b/c"),
                s3("s3://a/x"),
                s3("s3://z"),
                any(),
                any().named("wide"),
                any().named("web"),
            ];
            lookups.map(|lookup| cx.secret(&lookup).map_or("-", Secret::name).to_owned()).join(" ")
        },
    );
    let secrets = [
        Secret::new("web", "http").with_scope("s3://a/b/c"),
        Secret::new("wide", "s3").with_scope("s3://a"),
        Secret::new("all", "s3"),
        Secret::new("narrow", "s3").with_scope("s3://q").with_scope("s3://a/b"),
        Secret::new("narrow too", "s3").with_scope("s3://a/b"),
        Secret::new("all too", "s3"),
    ];
    let call = secrets.into_iter().fold(Call::new("f"), Call::secret);
    assert_eq!(report(&chosen, call).await.unwrap(), "narrow wide all all wide -");
}

fn needing_a_key() -> Function {
    probe::<File>(
        |bind| bind.require_secret(&s3(&bind.args().path)).map(drop),
        |cx| cx.secret(&s3(&cx.args().path)).unwrap().get("key").unwrap().unwrap(),
    )
}

#[tokio::test]
async fn secrets_are_asked_for_once_and_one_that_is_still_missing_fails_bind() {
    let (runtime, call) = (runtime([needing_a_key()]), Call::new("f").positional("s3://a"));
    let Negotiation::NeedsSecrets(lookups) = negotiate(&runtime, call.clone(), None).await.unwrap() else {
        panic!("it did not ask")
    };
    assert_eq!(lookups, [s3("s3://a")]);
    assert_fails(runtime.describe(call.clone(), None).await, "missing_secret", "of type `s3`");
    let call = call.secret(Secret::new("mine", "s3"));
    assert_eq!(runtime.describe(call.clone(), None).await.unwrap().schema, text_schema());

    let listed = crate::support::runtime([needing_a_key().with_secret(s3("s3://a"))]);
    assert!(matches!(negotiate(&listed, call, None).await.unwrap(), Negotiation::Bound(_)));
}

#[tokio::test]
async fn a_secret_is_not_stored_shown_or_lent_to_another_handle() {
    let store: Arc<dyn Store> = Arc::new(MemoryStore::new());
    let runtime = Runtime::builder().function(needing_a_key()).shared_store(store.clone()).build().unwrap();
    let secret = Secret::new("mine", "s3").with_value("key", "hunter2");
    let call = Call::new("f").positional("s3://a").secret(secret.clone());
    let execution = runtime.open(call.clone()).await.unwrap();
    assert_eq!(report_of(&execution).await.unwrap(), "hunter2");

    let stored = store.load(execution.id()).await.unwrap();
    assert!(!format!("{stored:?} {call:?} {:?}", secret.get::<i64>("key").unwrap_err()).contains("hunter2"));
    assert_fails(
        report_of(&runtime.execution(execution.id(), "").await.unwrap()).await,
        "missing_secret",
        "",
    );
}

#[tokio::test]
async fn a_copy_reader_gets_its_file_and_must_bind_to_the_expected_schema() {
    let reader = probe::<File>(
        |bind| bind.copy().map(drop),
        |cx| format!("{} {}", cx.args().path, cx.copy().unwrap().format),
    );
    let format = reader.clone().with_copy_format("lines");
    let copy_from = |schema| Call::new("f").copy(CopyFile::reading("lines", "in.txt", schema));
    assert_eq!(report(&format, copy_from(text_schema())).await.unwrap(), "in.txt lines");
    for (function, call, fragment) in [
        (&format, copy_from(schema()), "COPY expects (n: Int64)"),
        (&format, Call::new("f").positional("in.txt"), "only be called by a COPY"),
        (&format, Call::new("f").copy(CopyFile::writing("lines", "out.txt")), "in this direction"),
        (&reader, copy_from(text_schema()), "not this COPY format"),
        (
            &format,
            Call::new("f").copy(CopyFile::reading("csv", "in.txt", text_schema())),
            "not this COPY format",
        ),
    ] {
        assert_fails(report(function, call).await, "invalid_argument", fragment);
    }
}

#[tokio::test]
async fn metadata_that_does_not_fit_its_function_is_refused() {
    let add = || Function::from_fn("add", ["a", "b"], |a: i64, b: Option<i64>| a + b.unwrap_or(0));
    assert!(add().metadata().handles_nulls);
    for (function, fragment) in [
        (add().with_monotonicity([Monotonicity::StrictlyIncreasing]), "one entry for each"),
        (add().with_copy_format("sums"), "can be a COPY format"),
        (needing_a_key().with_table("keys"), "needs no argument"),
    ] {
        assert_fails(Runtime::builder().function(function).build(), "invalid_function", fragment);
    }
}

#[tokio::test]
async fn two_functions_cannot_be_one_copy_format() {
    let formats = ["first", "second"]
        .map(|name| Function::buffering(name, Hoard(Hook::none())).with_copy_format("lines"));
    let refusal = Runtime::builder().functions(formats).build();
    assert_fails(refusal, "invalid_function", "`first` is already the COPY format `lines`");
}
