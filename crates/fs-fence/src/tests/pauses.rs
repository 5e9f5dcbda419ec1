//! One party is paused before each of its system calls in turn, while another acts.

use super::*;

#[test]
fn nothing_lands_after_a_takeover_wherever_the_old_owner_was_paused() {
    type Operation = fn(&Opening) -> Result<(), Error>;
    let operations: [Operation; 5] = [
        |old| write(old, "a", "late"),
        |old| write(old, "new/parents/b", "late"),
        |old| remove(old, "a"),
        |old| link(old, "a", "new/c"),
        |old| write(&open(&old.directory, 1, WRITER)?, "a", "late"),
    ];
    for operation in operations {
        for_each_step(|n| {
            let (_temp, dir) = temp();
            let old = open(&dir, 1, WRITER).unwrap();
            write(&old, "a", "v1").unwrap();
            let (before, path) = (tree(&dir), dir.clone());
            let take_over = move || (open(&path, 2, WRITER).unwrap(), tree(&path));
            let ((new, found), result) = at_step(n, take_over, || operation(&old))?;
            assert_eq!(tree(&dir), found, "step {n}");
            match result {
                Ok(()) => assert_ne!(found, before, "step {n}"),
                stale => assert_eq!(replaced_by(stale), 2),
            }
            write(&new, "a", "v2").unwrap();
            assert_eq!(stagings(&dir).len(), 1);
            Some(())
        });
    }
}

#[test]
fn a_writer_and_a_worker_may_replace_one_standalone_at_once() {
    for_each_step(|n| {
        let (_temp, dir) = temp();
        let old = Rc::new(open(&dir, 2, STANDALONE).unwrap());
        let _half = old.append(None, b"x", &file("a")).unwrap();
        let (path, stale) = (dir.clone(), old.clone());
        let other = move || (open(&path, 4, WORKER).unwrap(), write(&stale, "a", "late"));
        let ((worker, late), writer) = at_step(n, other, || open(&dir, 3, WRITER))?;
        assert_eq!(replaced_by(late), 4);
        write(&writer.unwrap(), "a", "x").unwrap();
        remove(&worker, "a").unwrap();
        Some(())
    });
}

#[test]
fn of_an_indexer_and_a_standalone_that_open_at_once_only_the_higher_writes() {
    for (paused, other) in [(INDEXER, STANDALONE), (STANDALONE, INDEXER)] {
        for (paused_token, other_token) in [(1, 2), (2, 1)] {
            for_each_step(|n| {
                let (_temp, dir) = temp();
                let path = dir.clone();
                let interrupt = move || open(&path, other_token, other);
                let (a, b) = at_step(n, interrupt, || open(&dir, paused_token, paused))?;
                let (lower, higher) = if other_token == 1 { (a, b) } else { (b, a) };
                assert_eq!(replaced_by(lower.and_then(|old| write(&old, "a", "late"))), 2);
                write(&higher.unwrap(), "a", "v2").unwrap();
                Some(())
            });
        }
    }
}

#[test]
fn of_two_first_openers_with_different_roots_exactly_one_binds() {
    for_each_step(|n| {
        let (_temp, dir) = temp();
        let path = dir.clone();
        let stranger = move || Opening::open(&path, &term_of(1, "logs", 9, 9, WRITER));
        let (winner, error) = match at_step(n, stranger, || open(&dir, 1, WRITER))? {
            (Ok(winner), Err(error)) | (Err(error), Ok(winner)) => (winner, error),
            both => panic!("step {n}: {both:?}"),
        };
        assert!(matches!(error, Error::Refused { refusal: Refusal::OtherRoot { .. }, .. }));
        write(&winner, "a", "x").unwrap();
        assert_eq!(names(folder(&dir)).len(), TIDY);
        Some(())
    });
}

#[test]
fn an_old_owner_that_keeps_staging_cannot_hold_up_its_successor() {
    let (_temp, dir) = temp();
    let old = open(&dir, 1, WRITER).unwrap();
    let mut spools = Vec::new();
    let stage_more = move || {
        spools.extend(old.append(None, b"x", &file("a")));
        assert!(spools.len() < 200, "the successor is not catching up");
        Ok(())
    };
    at_every_step(stage_more, || open(&dir, 2, WRITER)).unwrap();
    assert_eq!(stagings(&dir).len(), 0);
}

#[test]
fn two_tasks_may_create_one_parent_at_once() {
    for_each_step(|n| {
        let (_temp, dir) = temp();
        let (writer, worker) = (open(&dir, 1, WRITER).unwrap(), open(&dir, 2, WORKER).unwrap());
        let other = move || write(&worker, "p/q/b", "y").unwrap();
        at_step(n, other, || write(&writer, "p/q/a", "x").unwrap())?;
        assert_eq!((names(dir.join("p/q")).len(), staged(&dir).len()), (2, 0));
        Some(())
    });
}

#[test]
fn remove_deletes_no_directory_that_takes_the_place_of_its_file() {
    for successor_has_begun in [false, true] {
        for_each_step(|n| {
            let (_temp, dir) = temp();
            let owner = open(&dir, 1, WRITER).unwrap();
            fs::write(dir.join("a"), "x").unwrap();
            let path = dir.clone();
            let swap = move || {
                let _ = fs::remove_file(path.join("a"));
                fs::create_dir(path.join("a")).unwrap();
                fs::write(path.join("a/b"), "precious").unwrap();
                if successor_has_begun {
                    staged(&path).iter().for_each(|entry| fs::remove_file(entry).unwrap());
                }
            };
            let _ = at_step(n, swap, || remove(&owner, "a"))?;
            open(&dir, 2, WRITER).unwrap();
            let kept = tree(folder(&dir)).values().any(|text| text == "precious");
            assert!(dir.join("a/b").exists() || (successor_has_begun && kept), "step {n}");
            Some(())
        });
    }
}

#[test]
fn an_operation_whose_caller_has_gone_is_not_committed() {
    let (_temp, dir) = temp();
    let owner = open(&dir, 1, WRITER).unwrap();
    write(&owner, "a", "later").unwrap();
    let gone = Caller(std::sync::Weak::new());
    let spool = owner.append(None, b"cancelled", &file("a")).unwrap();
    owner.publish(spool, &file("a"), &gone).unwrap_err();
    owner.link(&file("a"), &file("p/b"), &gone).unwrap_err();
    owner.remove(&file("a"), &gone).unwrap_err();
    assert_eq!((tree(&dir), staged(&dir)), ([("a".into(), "later".into())].into(), vec![]));
}
