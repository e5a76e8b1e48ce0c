//! A model of the strand's hand-over: loom runs the real queue under every order of its keepers, helpers and watchdog.

#[path = "../../src/strand/queue.rs"]
mod queue;

use std::sync::{Arc, Mutex as Ledger};
use std::time::Duration;

use loom::sync::Mutex;
use loom::thread::{self, JoinHandle};

use self::queue::{Queue, Role, Runners};

/// A task is a number, and what it does to the strand while it runs.
type Task = (u8, fn(&Arc<Strand>));

#[derive(Default)]
struct Strand {
    queue: Mutex<Queue<Task>>,
    ran: Ledger<Vec<u8>>,
    threads: Ledger<Vec<JoinHandle<()>>>,
}

impl Strand {
    fn push(self: &Arc<Self>, task: Task) {
        let runners = self.queue.lock().unwrap().push(task);
        self.send(runners);
    }

    fn note(&self, role: Role) {
        self.queue.lock().unwrap().note(role, Duration::from_millis(10));
    }

    fn look(self: &Arc<Self>) {
        let relief = self.queue.lock().unwrap().relieve_if_stuck();
        relief.into_iter().for_each(|runners| self.send(runners));
    }

    /// loom has five threads, so helpers that are sent together share one. Each still takes the lock by itself.
    fn send(self: &Arc<Self>, runners: Runners) {
        let strand = self.clone();
        let thread = match runners {
            Runners::Helpers(0) => return,
            Runners::Helpers(count) => thread::spawn(move || (0..count).for_each(|_| strand.help())),
            Runners::Keeper(number) => thread::spawn(move || strand.keep(number)),
        };
        self.threads.lock().unwrap().push(thread);
    }

    fn help(self: &Arc<Self>) {
        let task = self.queue.lock().unwrap().pop();
        task.into_iter().for_each(|task| self.run(task));
    }

    fn keep(self: &Arc<Self>, number: u64) {
        loop {
            let next = self.queue.lock().unwrap().pop_for_keeper(number);
            match next {
                Ok(task) => self.run(task),
                Err(successors) => return self.send(successors),
            }
        }
    }

    fn run(self: &Arc<Self>, (number, work): Task) {
        work(self);
        self.ran.lock().unwrap().push(number);
    }
}

/// Whatever the order, each of the tasks that `start` brings about must run, and once.
fn check(tasks: u8, start: fn(&Arc<Strand>)) {
    loom::model(move || {
        let strand = Arc::new(Strand::default());
        start(&strand);
        while let Some(thread) = { || strand.threads.lock().unwrap().pop() }() {
            thread.join().unwrap();
        }
        let mut ran = strand.ran.lock().unwrap().clone();
        ran.sort_unstable();
        assert_eq!(ran, Vec::from_iter(0..tasks));
    });
}

#[test]
fn no_task_is_lost_as_a_keeper_retires() {
    check(3, |strand| (0..3).for_each(|number| strand.push((number, |_| {}))));
}

#[test]
fn no_task_is_lost_as_the_strand_spreads() {
    check(3, |strand| {
        strand.push((0, |strand| strand.note(Role::Follower)));
        (1..3).for_each(|number| strand.push((number, |_| {})));
    });
}

#[test]
fn no_task_is_lost_as_the_strand_gathers() {
    check(3, |strand| {
        strand.note(Role::Follower);
        strand.push((0, |strand| strand.note(Role::Leader)));
        (1..3).for_each(|number| strand.push((number, |_| {})));
    });
}

#[test]
fn a_keeper_that_is_relieved_leaves_no_task_behind() {
    check(3, |strand| {
        strand.push((0, |strand| strand.push((1, |_| {}))));
        (0..2).for_each(|_| strand.look());
        strand.push((2, |_| {}));
    });
}

#[test]
fn a_task_that_waits_for_another_is_relieved_by_the_second_look() {
    check(2, |strand| {
        strand.push((0, |strand| {
            strand.push((1, |_| {}));
            (0..2).for_each(|_| strand.look());
            while strand.ran.lock().unwrap().is_empty() {
                thread::yield_now();
            }
        }));
    });
}
