//! The schema's rows as values. What this version does not know is read in the safest way.

use std::time::Duration;

use ownership_core::{DatabaseError, LockKey, RandomId};
use storage_claim::{Blocker, Holder, Lock, Mode, OpenTerm, Takeover};
use tokio_postgres::SimpleQueryRow;

use crate::error::unexpected;
use crate::sql::{self, Columns};

/// The rows of `conflicting_terms.sql` or `lost_terms.sql`.
pub(crate) fn open_terms(results: &[Vec<SimpleQueryRow>]) -> Result<Vec<OpenTerm>, DatabaseError> {
    sql::rows(results).iter().map(open_term).collect()
}

fn open_term(row: &SimpleQueryRow) -> Result<OpenTerm, DatabaseError> {
    let nonce = RandomId::parse(&row.value::<String>(0)?);
    Ok(OpenTerm {
        nonce: nonce.ok_or_else(|| unexpected("a malformed nonce"))?,
        holder: holder(row)?,
        locks: [locks(row, 5, Mode::Exclusive)?, locks(row, 6, Mode::Shared)?].concat(),
        window: Duration::from_millis(row.value::<u32>(7)?.into()),
        takeover: match row.value::<String>(8)?.as_str() {
            "immediate" => Takeover::Immediate,
            _ => Takeover::Safe,
        },
        revoked: row.nullable::<String>(9)?.is_some(),
        beat: row.nullable(10)?,
    })
}

/// The row of `blocker.sql`.
pub(crate) fn blocker(row: &SimpleQueryRow) -> Result<Blocker, DatabaseError> {
    let known = row.nullable::<String>(1)?.is_some();
    Ok(Blocker { backend: row.value(0)?, holder: known.then(|| holder(row)).transpose()? })
}

fn holder(row: &SimpleQueryRow) -> Result<Holder, DatabaseError> {
    Ok(Holder::new(row.printable(1)?, row.printable(2)?, row.value(3)?, row.nullable(4)?))
}

fn locks(row: &SimpleQueryRow, column: usize, mode: Mode) -> Result<Vec<Lock>, DatabaseError> {
    let array = row.value::<String>(column)?;
    let keys = array.split(['{', ',', '}']).filter_map(LockKey::parse);
    Ok(keys.map(|key| Lock { key, mode }).collect())
}
