//! Who is calling, and what they may call.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use anabranch_core::arrow::array::RecordBatch;
use anabranch_core::arrow::datatypes::Schema;
use anabranch_core::front_end::{Direct, Turns, negotiate, sessions};
use anabranch_core::*;
use anabranch_store::MemoryStore;
use futures::{TryStreamExt, stream};

use crate::support::*;

#[derive(Args)]
struct WitnessArgs {
    expected: String,
}

/// Counts its rows, and fails in any phase whose principal is not its argument.
struct Witness;

fn confirm(args: &WitnessArgs, principal: &str) -> Result<()> {
    if principal == args.expected { Ok(()) } else { Err(Error::failed(format!("it is {principal:?}"))) }
}

impl TableInOut for Witness {
    type Args = WitnessArgs;
    type State = i64;

    async fn bind(&self, bind: &mut Bind<WitnessArgs>) -> Result<Schema> {
        confirm(bind.args(), bind.principal()).map(|()| Schema::clone(&schema()))
    }

    async fn process(&self, cx: &Context<WitnessArgs>, rows: &mut i64, input: RecordBatch) -> Result<Output> {
        *rows += input.num_rows() as i64;
        confirm(cx.args(), cx.principal()).map(|()| Output::empty())
    }

    async fn finalize(&self, cx: &Context<WitnessArgs>, states: States<i64>) -> Result<Batches> {
        confirm(cx.args(), cx.principal())?;
        Ok(batch(states.try_collect::<Vec<_>>().await?).into())
    }
}

#[derive(Args)]
struct TunedArgs {
    #[arg(setting, default = 1)]
    salary_factor: i64,
}

struct Tuned;

impl TableInOut for Tuned {
    type Args = TunedArgs;
    type State = ();

    async fn process(&self, cx: &Context<TunedArgs>, (): &mut (), _: RecordBatch) -> Result<Output> {
        Ok(batch([cx.args().salary_factor]).into())
    }
}

fn same() -> Function {
    Function::from_fn("same", ["n"], |n: i64| n)
}

/// Only `ada` may call anything but `same`.
fn guarded(functions: impl IntoIterator<Item = Function>) -> Runtime {
    let builder = Runtime::builder().functions(functions).function(same());
    builder.permit(|principal, function| principal == "ada" || function.name() == "same").build().unwrap()
}

#[tokio::test]
async fn every_phase_knows_the_principal_even_in_another_runtime() {
    let store = Arc::new(MemoryStore::default());
    let start = || {
        let witness = Function::table_in_out("witness", Witness);
        Runtime::builder().function(witness).shared_store(store.clone()).build().unwrap()
    };
    let (first, second) = (start(), start());
    let expecting = |name: &str| Call::new("witness").positional(name);
    assert_eq!(run(&first, expecting(""), vec![batch([7])]).await.unwrap(), [1]);
    assert_fails(run(&first, expecting("ada").principal("bo"), vec![]).await, "handler_failed", "\"bo\"");

    let id = first.open(expecting("ada").principal("ada")).await.unwrap().id();
    let execution = second.execution(id, "ada").await.unwrap();
    commit(&execution, 0, vec![batch([7, 8])]).await.unwrap();
    assert_eq!(finalize(&execution, 1).await.unwrap(), [2]);
}

#[tokio::test]
async fn every_way_in_asks_the_rule_before_any_code_of_the_function_runs() {
    let hook = Hook::none();
    let set_up = hook.clone();
    let resource = Resource::new("a pool", async move || set_up.fire().await);
    let functions = [numbers(&hook), partials(&hook), count(&hook)];
    let runtime = guarded(functions.map(|function| function.with_resource(&resource)));

    for principal in ["bo", "", "ada"] {
        let scan = || numbers_below(3).principal(principal);
        let [table, rows] = ["partials", "count"].map(|name| move || Call::new(name).principal(principal));
        let outcomes = [
            runtime.function_for(principal, "numbers").map(drop),
            runtime.call(table(), schema(), source(vec![])).await.map(drop),
            runtime.fan_out(table(), schema(), [source(vec![])]).await.map(drop),
            runtime.exchange(rows(), schema(), ended(vec![])).await.map(drop),
            runtime.scan(scan(), 2).await.map(drop),
            runtime.exchange_scan(scan(), stream::empty()).await.map(drop),
            runtime.describe(scan(), None).await.map(drop),
            runtime.open(scan()).await.map(drop),
            runtime.open(table()).await.map(drop),
            negotiate(&runtime, scan(), None).await.map(drop),
            sessions(&runtime).scan(scan()).await.map(drop),
            sessions(&runtime).table(table(), schema()).await.map(drop),
            Turns::exchange(&runtime, rows(), schema()).map(drop),
            Direct::bind(&runtime, rows(), &schema(), None).await.map(drop),
        ];
        if principal == "ada" {
            outcomes.into_iter().for_each(Result::unwrap);
            continue;
        }
        let groups = sessions(&runtime).group_table(table(), schema()).await.map(drop);
        for outcome in outcomes.into_iter().chain([groups]) {
            assert_eq!(outcome.as_ref().unwrap_err().kind(), ErrorKind::PermissionDenied);
            assert_fails(outcome, "permission_denied", &format!("{principal:?} may not call"));
        }
        assert_eq!((hook.calls(), runtime.stored_executions().await.unwrap()), (0, 0));
    }
}

#[tokio::test]
async fn listings_and_suggestions_name_only_what_may_be_called() {
    let runtime = guarded([Function::table_in_out("salaries", Tuned)]);
    let names = |principal| Vec::from_iter(runtime.functions_for(principal).map(Function::name));
    assert_eq!((names("ada"), names("bo")), (vec!["salaries", "same"], vec!["same"]));

    let calls = [Call::new("salarie"), Call::new("same").setting("salary_facto", 2)];
    for (call, hint) in calls.into_iter().zip(["`salaries`", "`salary_factor`"]) {
        let error =
            async |principal| run(&runtime, call.clone().principal(principal), vec![]).await.unwrap_err();
        assert!(error("ada").await.message().contains(hint));
        assert!(!error("bo").await.message().contains(hint));
    }
}

#[tokio::test]
async fn every_rule_must_say_yes_to_every_overload() {
    let text = Function::from_fn("same", ["text"], |text: &str| text.to_owned()).with_category("private");
    let runtime = Runtime::builder()
        .functions([same(), text])
        .permit(|principal, function| principal != "bo" || function.metadata().categories.is_empty())
        .permit(|principal, _| principal != "cy")
        .build()
        .unwrap();
    let call =
        async |principal| run(&runtime, Call::new("same").principal(principal), vec![batch([1])]).await;
    assert_eq!(call("ada").await.unwrap(), [1]);
    for principal in ["bo", "cy"] {
        assert_fails(call(principal).await, "permission_denied", "`same`");
        assert_eq!(runtime.functions_for(principal).count(), 0);
    }
}

#[tokio::test]
async fn an_execution_cannot_be_found_again_once_its_permission_is_gone() {
    let is_allowed = Arc::new(AtomicBool::new(true));
    let rule = is_allowed.clone();
    let builder = Runtime::builder().function(partials(&Hook::none()));
    let runtime = builder.permit(move |_, _| rule.load(Ordering::SeqCst)).build().unwrap();
    let execution = runtime.open(Call::new("partials").principal("ada")).await.unwrap();
    commit(&execution, 0, vec![batch([1, 2])]).await.unwrap();

    is_allowed.store(false, Ordering::SeqCst);
    let id = execution.id();
    assert_fails(runtime.execution(id, "ada").await, "permission_denied", "`partials`");
    drop(execution);
    assert_idle(&runtime).await;
    assert_fails(runtime.execution(id, "ada").await, "permission_denied", "`partials`");
    assert_fails(runtime.execution(id, "bo").await, "unknown_execution", "");

    is_allowed.store(true, Ordering::SeqCst);
    assert_eq!(finalize(&runtime.execution(id, "ada").await.unwrap(), 1).await.unwrap(), [3]);
}
