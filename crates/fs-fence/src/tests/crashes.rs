//! Processes that die, and disks that fail.

use std::env;
use std::os::unix::process::ExitStatusExt;
use std::process::{Command, Output};

use rustix::process::{Signal, getpid, kill_process};

use super::*;

/// Runs the current test again in a child process, which finds `FENCE_DIR` set.
fn child(prelude: &str, dir: &Path, step: usize) -> Output {
    Command::new("sh")
        .args(["-c", &format!("{prelude} exec \"$0\" --exact \"$1\"")])
        .arg(env::current_exe().unwrap())
        .arg(std::thread::current().name().unwrap())
        .env("FENCE_DIR", dir)
        .env("FENCE_STEP", step.to_string())
        .output()
        .unwrap()
}

fn work(dir: &Path) -> Result<(), Error> {
    let owner = open(dir, 2, WRITER)?;
    write(&owner, "a", "new")?;
    link(&owner, "a", "p/b")?;
    remove(&owner, "c")
}

/// Has `interrupted_work` stop at each step, as the first opener and as a successor.
fn check_each_step(interrupted_work: impl Fn(&Path, usize) -> Option<()>) {
    for has_predecessor in [false, true] {
        for_each_step(|n| {
            let (_temp, dir) = temp();
            ["a", "c"].iter().for_each(|name| fs::write(dir.join(name), "old").unwrap());
            let old = has_predecessor.then(|| open(&dir, 1, WRITER).unwrap());
            let _half = old.as_ref().map(|old| old.append(None, b"x", &file("a")).unwrap());
            interrupted_work(&dir, n)?;

            let found: Vec<_> = tree(&dir)
                .iter()
                .map(|(path, text)| format!("{}={text}", path.display()))
                .collect();
            let states = [
                "a=old c=old",
                "a=new c=old",
                "a=new c=old p=/",
                "a=new c=old p=/ p/b=new",
                "a=new p=/ p/b=new",
            ];
            assert!(states.contains(&found.join(" ").as_str()), "step {n}: {found:?}");

            // The same term again, or its successor.
            let token = 2 + n as u64 % 2;
            let next = open(&dir, token, WRITER).unwrap();
            assert_eq!((names(folder(&dir)).len(), staged(&dir)), (TIDY, vec![]), "step {n}");
            write(&next, "a", "next").unwrap();
            old.inspect(|old| assert_eq!(replaced_by(write(old, "a", "late")), token));
            Some(())
        });
    }
}

#[test]
fn kill_9_at_any_step_leaves_old_or_new_and_no_litter_after_the_next_open() {
    if let (Some(dir), Ok(step)) = (env::var_os("FENCE_DIR"), env::var("FENCE_STEP")) {
        let die = || kill_process(getpid(), Signal::KILL).unwrap();
        at_step(step.parse().unwrap(), die, || work(dir.as_ref()).unwrap());
        return;
    }
    check_each_step(|dir, n| {
        let output = child("", dir, n);
        (!output.status.success())
            .then(|| assert_eq!(output.status.signal(), Some(9), "{output:?}"))
    });
}

#[test]
fn a_disk_that_fails_from_any_step_on_leaves_old_or_new_and_names_the_cause() {
    check_each_step(|dir, n| {
        let mut steps = 0..;
        let fail = move || match steps.next() < Some(n) {
            true => Ok(()),
            false => Err(io::ErrorKind::StorageFull.into()),
        };
        match at_every_step(fail, || work(dir)).err()? {
            Error::Io { cause, .. } => assert_eq!(cause.kind(), io::ErrorKind::StorageFull),
            other => panic!("step {n}: {other}"),
        }
        Some(())
    });
}

#[test]
fn a_file_that_does_not_fit_leaves_the_old_content_and_no_litter() {
    if let Some(dir) = env::var_os("FENCE_DIR") {
        let owner = open(&dir, 1, WRITER).unwrap();
        write(&owner, "a", "old").unwrap();
        let error = write(&owner, "a", &"x".repeat(1 << 20)).unwrap_err();
        assert!(error.to_string().contains("too large"), "{error}");
        assert_eq!(staged(&dir).len(), 0);
        return link(&owner, "a", "b").unwrap();
    }
    let (_temp, dir) = temp();
    let output = child("trap '' XFSZ; ulimit -f 64;", &dir, 0);
    assert!(output.status.success(), "{output:?}");
    assert_eq!(tree(&dir), [("a".into(), "old".into()), ("b".into(), "old".into())].into());
}
