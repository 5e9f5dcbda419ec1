//! Opening the fence: binding the directory, marking it, and fencing out the replaced terms.
//!
//! 1. An opener creates its staging directory, then its marks, and only then lists the marks. Of
//!    two that share a barrier, at least one sees the other: the lower gives up, or the higher
//!    removes the lower's staging directory.
//! 2. A mark is removed only after its staging directory, and neither name is used again. So a
//!    missing mark needs no fencing out, and removing one cannot hit a later opening.
//! 3. A mark is removed only by an opener that has a synced mark under the same barrier, with a
//!    higher token or of the same term and made later. So a barrier's highest token never falls.
//! 4. An opener removes all lower staging directories before any mark. A listing is no snapshot,
//!    and can miss both a higher mark and the one that replaces it meanwhile. But that replacer saw
//!    the lister's mark, so the lister has lost its staging directory by then.

use std::cmp::Reverse;
use std::io::{self, ErrorKind, Read};
use std::sync::Arc;

use ownership_core::{Name, Refusal, Sequencer, Standing, compare};

use crate::dir::{Dir, tolerate};
use crate::error::Fault;
use crate::layout::{self, BINDING, FOLDER, Mark, OpeningId};
use crate::staging::{self, Staging};

pub(crate) fn take_over(top: &Dir, term: &Sequencer) -> Result<Arc<Staging>, Fault> {
    Refusal::unless_writer(term).map_err(|refusal| Fault::Refused(refusal, None))?;
    tolerate(ErrorKind::AlreadyExists, top.create_dir(FOLDER))?;
    let folder = Arc::new(top.child(FOLDER)?);

    // A first look, so that an opener who is refused changes nothing. The binding is read last
    // and judged first: whoever made a mark has bound the directory, and may be a stranger.
    let earlier = rival_marks(&folder, term);
    let bound = check_binding(&folder, term)?;
    let earlier = earlier?;
    // Before anything is created, because litter may be what fills the disk.
    for id in folder.list()?.iter().filter_map(|name| OpeningId::of_staging(name)) {
        // Another user's litter is no reason to stay closed.
        let _ = staging::remove_if_abandoned(&folder, id);
    }

    let staging = Staging::create(&folder, term)?;
    if !bound {
        bind(top, &staging, term)?;
    }
    for &key in term.exclusive_keys() {
        let mark = Mark { key, opening: staging.id };
        // Two barriers may name one key.
        tolerate(ErrorKind::AlreadyExists, folder.create_file(&mark.name()))?;
    }
    folder.sync()?;

    let mut spent = Vec::new();
    for (mark, standing) in rival_marks(&folder, term)? {
        if standing == Standing::Replaces {
            staging::remove(&folder, mark.opening)?;
            spent.push(mark);
        }
    }
    // From the first look, or two openings of one term could each remove the other's marks.
    for (mark, standing) in earlier {
        if standing == Standing::Same && folder.kind(mark.opening.staging())?.is_none() {
            spent.push(mark);
        }
    }
    for mark in spent {
        folder.discard(&mark.name())?;
    }

    match why_fenced_out(&staging, term) {
        Some(fault) => Err(fault),
        None => Ok(staging),
    }
}

/// `None` while the opening may write.
pub(crate) fn why_fenced_out(staging: &Staging, term: &Sequencer) -> Option<Fault> {
    let cause = staging.check_live().err()?;
    // A listing can miss the higher mark in a takeover. If all do, no successor did the removing.
    let refusal = (0..100).find_map(|_| rival_marks(&staging.folder, term).err());
    Some(refusal.unwrap_or(Fault::Io(cause)))
}

/// The marks under the term's barriers, unless one of them refuses it.
fn rival_marks(folder: &Dir, term: &Sequencer) -> Result<Vec<(Mark, Standing)>, Fault> {
    let names = folder.list()?;
    let mut marks: Vec<_> =
        names.iter().filter_map(|name| Mark::parse(name)).collect::<io::Result<_>>()?;
    marks.sort_by_key(|mark| Reverse(mark.opening.token));
    let highest = marks.first().map(|mark| mark.opening.token);

    let root = Name::new("root name", term.root()).map_err(io::Error::other)?;
    let keys = term.exclusive_keys();
    let judge = |mark: Mark| {
        // The binding vouches for the database and the root, and one shared barrier is enough.
        let OpeningId { token, nonce, .. } = mark.opening;
        let seen = Sequencer::new(term.database(), root.clone(), token, nonce, keys.to_vec());
        Ok((mark, compare(term, &seen).map_err(|refusal| Fault::Refused(refusal, highest))?))
    };
    marks.into_iter().filter(|mark| keys.contains(&mark.key)).map(judge).collect()
}

/// Whether the directory is bound yet. Refuses a term of another database or root.
fn check_binding(folder: &Dir, term: &Sequencer) -> Result<bool, Fault> {
    let Some(file) = tolerate(ErrorKind::NotFound, folder.open_file(BINDING))? else {
        return Ok(false);
    };
    let first = layout::parse_binding(&io::read_to_string(file.take(64 * 1024))?)?;
    match compare(term, &first) {
        Err(refusal @ (Refusal::OtherDatabase { .. } | Refusal::OtherRoot { .. })) => {
            Err(Fault::Refused(refusal, None))
        }
        // Tokens are for the marks to judge.
        _ => Ok(true),
    }
}

fn bind(top: &Dir, staging: &Arc<Staging>, term: &Sequencer) -> Result<(), Fault> {
    // Whoever finds a binding may take the folder itself to be durable.
    top.sync()?;
    let mut spool = staging.file()?;
    spool.append(layout::binding_text(term).as_bytes())?;
    let entry = spool.finish()?;
    staging.dir.rename_if_free(&entry.name, &staging.folder, BINDING)?;
    check_binding(&staging.folder, term).map(drop)
}
