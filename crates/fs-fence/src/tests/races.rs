//! Many parties at once.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Condvar, Mutex, mpsc};
use std::thread;

use super::*;

#[test]
fn a_stale_writer_in_a_tight_loop_changes_nothing_after_any_takeover() {
    const TAKEOVERS: u64 = 4000;
    let (_temp, dir) = temp();
    fs::write(dir.join("source"), "linked").unwrap();
    let (to_old, owners) = mpsc::channel::<(Opening, mpsc::Receiver<()>)>();
    let (to_new, endings) = mpsc::channel();
    let target = dir.join("a");
    let old = thread::spawn(move || {
        for (owner, started) in owners {
            let operate = |turn: u64| match turn % 3 {
                0 => write(&owner, "a", &turn.to_string()),
                1 => link(&owner, "source", "a"),
                _ => remove(&owner, "a"),
            };
            let failure =
                |turn| operate(turn).err().filter(|e| !matches!(e, Error::NotFound { .. }));
            // A takeover's syncs outlast the gap between two system calls, so a writer that ran
            // freely would pass with "check, then write". Every other one stalls at some call.
            let (token, mut steps) = (owner.term.token(), 0..);
            let stall = move || {
                if token % 2 == 0 && steps.next() == Some(token / 2 % 16) {
                    started.recv().unwrap_err();
                }
                Ok(())
            };
            let error = at_every_step(stall, || (token..).find_map(failure)).unwrap();
            to_new.send(error).unwrap();
        }
    });

    let mut owner = open(&dir, 1, WRITER).unwrap();
    let mut stale_wins = 0;
    for token in 2..=TAKEOVERS + 1 {
        let (starting, started) = mpsc::channel();
        to_old.send((owner, started)).unwrap();
        owner = open(&dir, token, WRITER).unwrap();
        let found = fs::read(&target).ok();
        drop(starting);
        assert_eq!(replaced_by::<()>(Err(endings.recv().unwrap())), token);
        stale_wins += usize::from(fs::read(&target).ok() != found);
    }
    drop(to_old);
    old.join().unwrap();
    assert_eq!(stale_wins, 0);
    assert_eq!(names(folder(&dir)).len(), TIDY);
}

/// Lets one thread run at a time, and passes the turn on at system calls that a seed picks.
struct Schedule {
    /// The random state, and the threads that have not finished; the first has the turn.
    state: Mutex<(u64, Vec<usize>)>,
    changed: Condvar,
}

impl Schedule {
    fn step(&self, me: usize) {
        let state = self.state.lock().unwrap();
        let mut state = self.changed.wait_while(state, |(_, queue)| queue[0] != me).unwrap();
        let (random, queue) = &mut *state;
        *random = random.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        if (*random >> 40) % 12 == 0 {
            let next = (*random >> 50) as usize % queue.len();
            queue.swap(0, next);
            self.changed.notify_all();
        }
        drop(self.changed.wait_while(state, |(_, queue)| queue[0] != me));
    }

    fn finish(&self, me: usize) {
        self.state.lock().unwrap().1.retain(|thread| *thread != me);
        self.changed.notify_all();
    }
}

#[test]
fn any_interleaving_of_openers_leaves_only_the_highest_writing() {
    type Cast = &'static [(u64, Plan<'static>)];
    const CASTS: [Cast; 5] = [
        &[(2, STANDALONE), (2, STANDALONE), (3, WRITER)],
        &[(1, WORKER), (2, STANDALONE), (3, WRITER), (4, WORKER)],
        &[(1, WRITER), (1, WRITER), (2, WRITER), (3, WRITER), (3, WRITER)],
        &[(1, INDEXER), (2, STANDALONE), (3, INDEXER), (4, WORKER)],
        &[(2, STANDALONE), (3, INDEXER), (3, INDEXER), (4, INDEXER)],
    ];
    let meet = |a: &[u64], b: &[u64]| a.iter().any(|key| b.contains(key));
    let conflict = |a: Plan, b: Plan| meet(a[0], &b.concat()) || meet(a[1], b[0]);
    for seed in 0..300 {
        let (_temp, dir) = temp();
        let cast = CASTS[seed as usize % CASTS.len()];
        let state = Mutex::new((seed, (0..cast.len()).collect()));
        let schedule = Arc::new(Schedule { state, changed: Condvar::new() });
        let started: Vec<_> = cast.iter().map(|_| AtomicBool::new(false)).collect();
        let has_started = |other: usize| started[other].load(Ordering::SeqCst);
        let rivals = |me: usize| {
            (0..cast.len())
                .filter(move |&o| cast[o].0 > cast[me].0 && conflict(cast[o].1, cast[me].1))
        };
        let play = |me: usize| {
            let turn = schedule.clone();
            let hook = move || {
                turn.step(me);
                Ok(())
            };
            let opened = at_every_step(hook, || open(&dir, cast[me].0, cast[me].1));
            let late = opened.is_ok() && rivals(me).any(has_started);
            started[me].store(opened.is_ok(), Ordering::SeqCst);
            schedule.finish(me);
            assert!(!late, "seed {seed}: {:?} opened after its successor", cast[me]);
            opened
        };
        let results: Vec<_> = thread::scope(|scope| {
            let threads: Vec<_> = (0..cast.len()).map(|me| scope.spawn(move || play(me))).collect();
            threads.into_iter().map(|thread| thread.join().unwrap()).collect()
        });

        for (me, opened) in results.into_iter().enumerate() {
            let (token, keys) = cast[me];
            let result =
                opened.and_then(|opening| opening.append(None, b"x", &file("a")).map(drop));
            if rivals(me).next().is_none() {
                assert!(result.is_ok(), "seed {seed}: {result:?}");
            } else if rivals(me).any(has_started) {
                assert!(result.as_ref().is_err_and(Error::is_stale), "seed {seed}: {result:?}");
            }
            for key in keys.concat().into_iter().filter(|_| token > 1 && has_started(me)) {
                // The weakest plan that conflicts under this key, and may write.
                let plan: Plan =
                    if keys[0].contains(&key) { [&[9], &[key]] } else { [&[key], &[]] };
                let older = open(&dir, token - 1, plan);
                assert!(older.is_err_and(|e| e.is_stale()), "seed {seed}: barrier {key} fell");
            }
        }
    }
}
