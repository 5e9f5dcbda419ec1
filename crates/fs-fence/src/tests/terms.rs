//! Which terms may open and write, one after another.

use super::*;

#[test]
fn a_replaced_term_is_told_so_and_changes_nothing() {
    let (_temp, dir) = temp();
    let old = open(&dir, 1, WRITER).unwrap();
    write(&old, "a", "v1").unwrap();
    let half = old.append(None, b"late", &file("a")).unwrap();
    drop(open(&dir, 2, WRITER).unwrap());
    write(&open(&dir, 3, WRITER).unwrap(), "a", "v2").unwrap();

    assert_eq!(replaced_by(awaited(|caller| old.publish(half, &file("a"), caller))), 3);
    for path in ["a", "missing", "new/parents/b"] {
        assert_eq!(replaced_by(write(&old, path, "late")), 3);
        assert_eq!(replaced_by(remove(&old, path)), 3);
        assert_eq!(replaced_by(link(&old, path, "c")), 3);
    }
    assert_eq!(tree(&dir), [("a".into(), "v2".into())].into());
}

#[test]
fn a_live_writer_and_a_live_worker_never_fence_each_other() {
    let (_temp, dir) = temp();
    let writer = open(&dir, 2, WRITER).unwrap();
    let half = writer.append(None, b"x", &file("a")).unwrap();
    open(&dir, 1, WORKER).unwrap();
    let worker = open(&dir, 3, WORKER).unwrap();
    awaited(|caller| writer.publish(half, &file("a"), caller)).unwrap();
    open(&dir, 2, WRITER).unwrap();
    open(&dir, 4, WRITER).unwrap();
    remove(&worker, "a").unwrap();
}

#[test]
fn a_standalone_and_the_split_roles_fence_each_other_out() {
    for split in [WRITER, WORKER, INDEXER] {
        for (old, new) in [(split, STANDALONE), (STANDALONE, split)] {
            let (_temp, dir) = temp();
            let replaced = open(&dir, 1, old).unwrap();
            write(&open(&dir, 2, new).unwrap(), "a", "v2").unwrap();
            assert_eq!(replaced_by(write(&replaced, "a", "late")), 2);
            assert_eq!(replaced_by(open(&dir, 1, old)), 2);
        }
    }
}

#[test]
fn a_replaced_standalone_still_marks_the_barriers_that_no_successor_took() {
    let (_temp, dir) = temp();
    open(&dir, 2, STANDALONE).unwrap();
    open(&dir, 3, WRITER).unwrap();
    assert_eq!(replaced_by(open(&dir, 1, WORKER)), 2);
}

#[test]
fn a_live_openings_marks_are_left_alone_by_those_beside_it() {
    let (_temp, dir) = temp();
    let indexer = open(&dir, 2, INDEXER).unwrap();
    let before = names(folder(&dir));
    for token in [1, 3, 4] {
        open(&dir, token, WORKER).unwrap();
    }
    assert!(before.iter().all(|name| folder(&dir).join(name).exists()));
    open(&dir, 5, STANDALONE).unwrap();
    assert_eq!(replaced_by(write(&indexer, "a", "late")), 5);
}

#[test]
fn a_live_lower_token_does_not_lower_a_shared_barriers_mark() {
    let (_temp, dir) = temp();
    open(&dir, 3, INDEXER).unwrap();
    open(&dir, 1, WRITER).unwrap();
    assert_eq!(replaced_by(open(&dir, 2, STANDALONE)), 3);
}

#[test]
fn a_shared_mark_does_not_take_the_place_of_an_exclusive_one() {
    let (_temp, dir) = temp();
    for (token, keys) in [(2, STANDALONE), (3, WRITER), (4, WORKER)] {
        open(&dir, token, keys).unwrap();
    }
    assert_eq!(replaced_by(open(&dir, 1, INDEXER)), 2);
}

#[test]
fn openings_of_one_term_work_side_by_side_and_are_fenced_out_together() {
    let (_temp, dir) = temp();
    let first = open(&dir, 1, WRITER).unwrap();
    let half = first.append(None, b"x", &file("a")).unwrap();
    let second = open(&dir, 1, WRITER).unwrap();
    drop(open(&dir, 1, WRITER).unwrap());
    awaited(|caller| first.publish(half, &file("a"), caller)).unwrap();
    write(&second, "b", "y").unwrap();
    open(&dir, 2, WRITER).unwrap();
    assert_eq!([first, second].map(|old| replaced_by(remove(&old, "a"))), [2, 2]);
}

/// Opens with a term that must be refused, and checks that nothing has changed.
fn refusal(dir: &Path, term: &Sequencer) -> Error {
    let state = || (tree(dir), tree(folder(dir)), folder(dir).metadata().unwrap().modified().ok());
    let before = state();
    let error = Opening::open(dir, term).unwrap_err();
    assert_eq!(state(), before);
    error
}

#[test]
fn a_token_from_a_restored_database_is_told_how_far_to_advance() {
    let (_temp, dir) = temp();
    let live = open(&dir, 5, WRITER).unwrap();
    open(&dir, 9, WORKER).unwrap();
    for (token, cause) in [(4, "token 5 has replaced it"), (5, "issued twice")] {
        let error = refusal(&dir, &term_of(1, "media", token, 77, WRITER));
        let text = error.to_string();
        assert!(error.is_stale() && text.contains(cause), "{text}");
        assert!(text.ends_with("`ownerctl advance` past 9"), "{text}");
    }
    write(&live, "a", "x").unwrap();
}

#[test]
fn strangers_and_readers_are_refused_whatever_their_barriers() {
    let (_temp, dir) = temp();
    let _live = open(&dir, 1, WRITER).unwrap();
    for keys in [WRITER, WORKER, STANDALONE] {
        let error = refusal(&dir, &term_of(2, "media", 7, 7, keys));
        assert!(matches!(error, Error::Refused { refusal: Refusal::OtherDatabase { .. }, .. }));
        let error = refusal(&dir, &term_of(1, "logs", 7, 7, keys));
        assert!(matches!(error, Error::Refused { refusal: Refusal::OtherRoot { .. }, .. }));
    }
    let error = refusal(&dir, &term(7, READER));
    assert!(matches!(error, Error::Refused { refusal: Refusal::Reader { .. }, .. }));
}

#[test]
fn a_newer_or_damaged_layout_is_refused() {
    for (name, content, cause) in [
        ("binding", "format 2\nanything", "has fence format 2"),
        ("binding", "", "binding is damaged"),
        ("binding", "format 1\nso1:", "binding is damaged"),
        ("mark.2.99", "", "is not a mark"),
        (&format!("mark.{:016x}.other.1.{0:032x}.{0:016x}", 1), "", "is not a mark"),
    ] {
        let (_temp, dir) = temp();
        open(&dir, 1, WRITER).unwrap();
        fs::write(folder(&dir).join(name), content).unwrap();
        let text = refusal(&dir, &term(2, WRITER)).to_string();
        assert!(text.contains(cause), "{text}");
    }
}

#[test]
fn an_owner_whose_folder_was_deleted_stops_writing() {
    let (_temp, dir) = temp();
    let owner = open(&dir, 1, WRITER).unwrap();
    fs::remove_dir_all(folder(&dir)).unwrap();
    assert!(write(&owner, "a", "x").unwrap_err().to_string().contains("open it again"));
}

#[test]
fn the_folder_stays_bounded_over_many_terms_and_openings() {
    let (_temp, dir) = temp();
    for token in 1..=300 {
        let keys = [WRITER, WORKER, INDEXER, WRITER, WORKER][token as usize % 5];
        let keys = if token % 70 == 0 { STANDALONE } else { keys };
        for _ in 0..if token % 100 == 0 { 30 } else { 1 } {
            let _live = open(&dir, token, keys).unwrap();
            // The binding, a mark per barrier and mode, and one staging directory.
            assert!(names(folder(&dir)).len() <= 9, "{:?}", names(folder(&dir)));
        }
    }
}

/// The fixture is as format 1 left it: standalone 2, worker 3, and writer 4 killed while staging.
#[test]
fn a_directory_of_format_1_still_opens() {
    let (_temp, dir) = temp();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/fixtures/format-1/.");
    let copy = std::process::Command::new("cp").args(["-R", fixture]).arg(&dir).status();
    assert!(copy.unwrap().success());
    assert_eq!(staged(&dir).len(), 1);

    assert_eq!(replaced_by(open(&dir, 1, INDEXER)), 2);
    assert_eq!(replaced_by(open(&dir, 3, [&[1], &[]])), 4);
    assert_eq!(replaced_by(open(&dir, 2, WORKER)), 3);
    assert_eq!(replaced_by(open(&dir, 3, WRITER)), 4);
    assert!(refusal(&dir, &term_of(1, "media", 4, 77, WRITER)).is_stale());
    assert!(!refusal(&dir, &term_of(2, "media", 9, 9, WRITER)).is_stale());
    open(&dir, 3, WORKER).unwrap();
    link(&open(&dir, 5, STANDALONE).unwrap(), "photos/cat", "copy").unwrap();
    assert_eq!(fs::read_to_string(dir.join("copy")).unwrap(), "v2\n");
    assert_eq!(names(folder(&dir)).len(), 5);
}
