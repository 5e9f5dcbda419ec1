//! The tests run on the filesystem of `TMPDIR`.

mod api;
mod crashes;
mod pauses;
mod races;
mod terms;

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::rc::Rc;
use std::sync::Arc;
use std::{fs, io};

use crate::blocking::Caller;
use crate::layout::FOLDER;
use crate::opening::Opening;
use crate::path::FilePath;
use crate::{Error, Refusal, Sequencer};

/// The exclusive keys and the shared ones.
type Plan<'a> = [&'a [u64]; 2];

const WRITER: Plan = [&[2], &[1, 4]];
const WORKER: Plan = [&[3], &[1, 4]];
const INDEXER: Plan = [&[5], &[1, 4]];
const READER: Plan = [&[], &[1, 4]];
const STANDALONE: Plan = [&[1, 2, 3, 4], &[]];

/// The names in the folder of a lone writer: the binding, three marks and a staging directory.
const TIDY: usize = 5;

fn term_of(database: u64, root: &str, token: u64, nonce: u64, keys: Plan) -> Sequencer {
    let [exclusive, shared] =
        keys.map(|keys| keys.iter().map(|key| format!("{key:016x}")).collect::<Vec<_>>().join("."));
    format!("so1:{database:032x}:{root}:{token}:{nonce:032x}:{exclusive}:{shared}").parse().unwrap()
}

fn term(token: u64, keys: Plan) -> Sequencer {
    term_of(1, "media", token, token, keys)
}

fn open(dir: impl AsRef<Path>, token: u64, keys: Plan) -> Result<Opening, Error> {
    Opening::open(dir.as_ref(), &term(token, keys))
}

fn file(path: &str) -> FilePath {
    FilePath::new(Path::new(path)).unwrap()
}

fn awaited<T>(work: impl FnOnce(&Caller) -> T) -> T {
    let waiting = Arc::new(());
    work(&Caller(Arc::downgrade(&waiting)))
}

fn write(opening: &Opening, path: &str, content: &str) -> Result<(), Error> {
    let spool = opening.append(None, content.as_bytes(), &file(path))?;
    awaited(|caller| opening.publish(spool, &file(path), caller))
}

fn link(opening: &Opening, from: &str, to: &str) -> Result<(), Error> {
    awaited(|caller| opening.link(&file(from), &file(to), caller))
}

fn remove(opening: &Opening, path: &str) -> Result<(), Error> {
    awaited(|caller| opening.remove(&file(path), caller))
}

/// The token that the error names as current.
#[track_caller]
fn replaced_by<T: std::fmt::Debug>(result: Result<T, Error>) -> u64 {
    match result {
        Err(Error::Refused { refusal: Refusal::Stale { current, .. }, .. }) => current,
        other => panic!("not stale: {other:?}"),
    }
}

fn names(dir: impl AsRef<Path>) -> Vec<String> {
    let entries = fs::read_dir(dir).into_iter().flatten();
    entries.map(|entry| entry.unwrap().file_name().into_string().unwrap()).collect()
}

/// Everything under `dir` but the fence's folder. A directory's content is "/".
fn tree(dir: impl AsRef<Path>) -> BTreeMap<PathBuf, String> {
    let mut all = BTreeMap::new();
    for name in names(&dir).iter().filter(|name| *name != FOLDER) {
        let path = dir.as_ref().join(name);
        all.extend(tree(&path).into_iter().map(|(rest, text)| (Path::new(name).join(rest), text)));
        all.insert(name.into(), fs::read_to_string(path).unwrap_or_else(|_| "/".into()));
    }
    all
}

fn folder(dir: impl AsRef<Path>) -> PathBuf {
    dir.as_ref().join(FOLDER)
}

fn stagings(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let names = names(folder(&dir)).into_iter().filter(|name| name.starts_with("staging."));
    names.map(|name| folder(&dir).join(name)).collect()
}

fn staged(dir: impl AsRef<Path>) -> Vec<PathBuf> {
    let entries = |staging: PathBuf| names(&staging).into_iter().map(move |n| staging.join(n));
    stagings(dir).into_iter().flat_map(entries).filter(|path| !path.ends_with("live")).collect()
}

type Hook = Box<dyn FnMut() -> io::Result<()>>;

thread_local! {
    static HOOK: Cell<Option<Hook>> = const { Cell::new(None) };
}

/// Runs before each system call. The hook's own calls are not steps.
pub(crate) fn step() -> io::Result<()> {
    let Some(mut hook) = HOOK.take() else { return Ok(()) };
    let result = hook();
    HOOK.set(Some(hook));
    result
}

fn at_every_step<T>(hook: impl FnMut() -> io::Result<()> + 'static, work: impl FnOnce() -> T) -> T {
    let outer = HOOK.replace(Some(Box::new(hook)));
    let result = work();
    HOOK.set(outer);
    result
}

/// Interrupts `work` before its system call number `n`. `None` if it makes fewer.
fn at_step<I: 'static, T>(
    n: usize,
    interrupt: impl FnOnce() -> I + 'static,
    work: impl FnOnce() -> T,
) -> Option<(I, T)> {
    let outcome = Rc::new(RefCell::new(None));
    let (slot, mut interrupt, mut steps) = (outcome.clone(), Some(interrupt), 0..);
    let hook = move || {
        if steps.next() == Some(n) {
            slot.replace(interrupt.take().map(|interrupt| interrupt()));
        }
        Ok(())
    };
    let result = at_every_step(hook, work);
    outcome.take().map(|outcome| (outcome, result))
}

/// Runs a scenario for step 0, 1, 2… until it returns `None`.
fn for_each_step(scenario: impl FnMut(usize) -> Option<()>) {
    let steps = (0..).map_while(scenario).count();
    assert!(steps > 3, "only {steps} steps");
}

fn temp() -> (tempfile::TempDir, PathBuf) {
    let temp = tempfile::tempdir().unwrap();
    let path = temp.path().to_owned();
    (temp, path)
}
