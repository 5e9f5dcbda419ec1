//! Reads the log, one line at a time.

use std::io::{BufRead, Read};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::Value;

/// Keeps a file without line ends from filling the memory.
const LONGEST_LINE: usize = 16 << 20;
/// How many characters of the log's own text a message quotes.
const LONGEST_QUOTE: usize = 200;

#[derive(Clone, Debug, PartialEq)]
pub struct Entry {
    pub line: u64,
    /// Nanoseconds since 1970.
    pub time: i64,
    pub scope: Scope,
    pub token: u64,
    pub operation: String,
    pub outcome: Outcome,
}

/// Tokens are compared only within one scope.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Scope {
    pub root: String,
    pub barrier: String,
    pub resource: Option<String>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Outcome {
    Written,
    Refused,
    Released { ended: Option<u64> },
}

/// Hands each entry to `take`. An error names the first bad line.
pub fn read(mut input: impl BufRead, mut take: impl FnMut(Entry)) -> Result<(), String> {
    let mut bytes = Vec::new();
    for line in 1.. {
        let at_line = |cause| format!("line {line}: {cause}");
        bytes.clear();
        match input.by_ref().take(LONGEST_LINE as u64 + 1).read_until(b'\n', &mut bytes) {
            Ok(0) => break,
            Ok(..=LONGEST_LINE) => {}
            Ok(_) => return Err(at_line(format!("it is over {} MiB long", LONGEST_LINE >> 20))),
            Err(error) => return Err(at_line(format!("cannot read it: {error}"))),
        }
        let text = str::from_utf8(&bytes).map_err(|_| at_line("it is not UTF-8 text".into()))?;
        // Each of several concatenated files may begin with a byte order mark.
        let text = text.trim_start_matches('\u{feff}').trim_end();
        if !text.is_empty() {
            take(parse(line, text).map_err(at_line)?);
        }
    }
    Ok(())
}

/// Untyped, so that an error can name the field. A missing one is null.
#[derive(Default, Deserialize)]
#[serde(default)]
struct Fields {
    time: Value,
    root: Value,
    barrier: Value,
    resource: Value,
    token: Value,
    operation: Value,
    outcome: Value,
    ended: Value,
}

fn parse(line: u64, json: &str) -> Result<Entry, String> {
    // Serde would also fill the fields from an array.
    if !json.trim_start().starts_with('{') {
        return Err("expected one JSON object on each line".into());
    }
    let fields: Fields = serde_json::from_str(json).map_err(|error| {
        format!("bad JSON: {}", error.to_string().replace(" at line 1 column ", " at column "))
    })?;
    let outcome = OUTCOME.required("outcome", &fields.outcome)?;
    Ok(Entry {
        line,
        time: TIME.required("time", &fields.time)?,
        scope: Scope {
            root: NAME.required("root", &fields.root)?,
            barrier: NAME.required("barrier", &fields.barrier)?,
            resource: NAME.optional("resource", &fields.resource)?,
        },
        token: TOKEN.required("token", &fields.token)?,
        operation: match outcome {
            Outcome::Written => NAME.required("operation", &fields.operation)?,
            _ => NAME.optional("operation", &fields.operation)?.unwrap_or_default(),
        },
        outcome: match outcome {
            Outcome::Released { .. } => {
                Outcome::Released { ended: TOKEN.optional("ended", &fields.ended)? }
            }
            other => other,
        },
    })
}

/// A type of field.
struct Kind<T> {
    expected: &'static str,
    convert: fn(&Value) -> Option<T>,
}

const NAME: Kind<String> = Kind {
    expected: "text or a whole number",
    convert: |value| match value {
        Value::String(text) => Some(text.clone()),
        // Two long numbers may round to the same float, and would pass for a duplicate.
        Value::Number(number) if !number.is_f64() => Some(number.to_string()),
        _ => None,
    },
};

/// Languages whose numbers are floats log a token in quotes or as `17.0`. That is exact below 2^53.
const TOKEN: Kind<u64> = Kind {
    expected: "a whole number such as 17",
    convert: |value| match value {
        Value::String(digits) => digits.trim().parse().ok(),
        _ => value.as_u64().or_else(|| {
            let float = value.as_f64()?;
            (float.fract() == 0.0 && (0.0..9e15).contains(&float)).then_some(float as u64)
        }),
    },
};

const TIME: Kind<i64> = Kind {
    expected: "an RFC 3339 time with its offset, such as 2026-03-01T12:00:00.25Z",
    convert: |value| {
        value.as_str()?.trim().parse::<Timestamp>().ok()?.as_nanosecond().try_into().ok()
    },
};

const OUTCOME: Kind<Outcome> = Kind {
    expected: r#""written", "refused" or "released""#,
    convert: |value| match &*value.as_str()?.trim().to_lowercase() {
        "written" => Some(Outcome::Written),
        "refused" => Some(Outcome::Refused),
        "released" => Some(Outcome::Released { ended: None }),
        _ => None,
    },
};

impl<T> Kind<T> {
    fn optional(&self, field: &str, value: &Value) -> Result<Option<T>, String> {
        if value.is_null() || value == "" {
            return Ok(None);
        }
        (self.convert)(value).map(Some).ok_or_else(|| {
            format!("\"{field}\" is {}; expected {}", shorten(&value.to_string()), self.expected)
        })
    }

    fn required(&self, field: &str, value: &Value) -> Result<T, String> {
        self.optional(field, value)?
            .ok_or_else(|| format!("\"{field}\" is missing or empty; expected {}", self.expected))
    }
}

pub fn shorten(text: &str) -> String {
    match text.char_indices().nth(LONGEST_QUOTE) {
        Some((end, _)) => format!("{}...", &text[..end]),
        None => text.into(),
    }
}

#[cfg(test)]
mod tests {
    use fastrand::Rng;
    use jiff::tz::Offset;
    use serde_json::json;

    use super::*;

    fn entries(log: &[u8]) -> Result<Vec<Entry>, String> {
        let mut entries = Vec::new();
        read(log, |entry| entries.push(entry)).map(|()| entries)
    }

    fn any_entry(rng: &mut Rng, line: u64) -> Entry {
        let mut text = || {
            let odd =
                |rng: &mut Rng| rng.choice("\"\\\n\r\x1b{} \u{feff}é".chars().collect::<Vec<_>>());
            [rng.char(..), odd(rng).unwrap(), rng.alphanumeric()].iter().collect::<String>()
        };
        let (root, barrier, resource, operation) = (text(), text(), text(), text());
        let released = Outcome::Released { ended: rng.bool().then(|| rng.u64(..)) };
        Entry {
            line,
            time: rng.i64(..),
            scope: Scope { root, barrier, resource: rng.bool().then_some(resource) },
            token: rng.u64(..),
            operation,
            outcome: rng.choice([Outcome::Written, Outcome::Refused, released]).unwrap(),
        }
    }

    /// One of the many ways to log `entry`, without its line end.
    fn spell(rng: &mut Rng, entry: &Entry) -> String {
        let offset = Offset::from_seconds(rng.i32(-48..=56) * 900).unwrap();
        let time = Timestamp::from_nanosecond(entry.time.into()).unwrap();
        let (outcome, ended) = match entry.outcome {
            Outcome::Written => ("written", None),
            Outcome::Refused => ("Refused", None),
            Outcome::Released { ended } => ("released", ended),
        };
        let token = if rng.bool() { json!(entry.token) } else { json!(entry.token.to_string()) };
        let mut fields = [
            ("time", json!(time.display_with_offset(offset).to_string())),
            ("root", json!(entry.scope.root)),
            ("barrier", json!(entry.scope.barrier)),
            ("resource", json!(entry.scope.resource)),
            ("token", token),
            ("operation", json!(entry.operation)),
            ("outcome", json!(outcome)),
            ("ended", json!(ended)),
            ("extra", json!({"token": [1.5, null], "time": "never"})),
        ]
        .map(|(name, value)| format!("\"{name}\": {value}"));
        rng.shuffle(&mut fields);
        format!("{}{{{}}}", rng.choice(["", " \t", "\u{feff}"]).unwrap(), fields.join(","))
    }

    #[test]
    fn any_entries_are_read_back_however_they_are_spelled() {
        for seed in 0..300 {
            let rng = &mut Rng::with_seed(seed);
            let (mut log, mut logged) = (String::new(), Vec::new());
            for line in 1..=8 {
                log += if line == 1 { "" } else { rng.choice(["\n", "\r\n", " \n"]).unwrap() };
                if rng.u8(..4) > 0 {
                    let entry = any_entry(rng, line);
                    log += &spell(rng, &entry);
                    logged.push(entry);
                }
            }
            assert_eq!(entries(log.as_bytes()), Ok(logged), "seed {seed}");
        }
    }

    #[test]
    fn a_damaged_line_is_read_or_named_and_never_skipped() {
        let mut named = 0;
        for seed in 0..2000 {
            let rng = &mut Rng::with_seed(seed);
            let [before, mut damaged, after] = [1, 2, 3].map(|line| {
                let entry = any_entry(rng, line);
                spell(rng, &entry).into_bytes()
            });
            let at = rng.usize(4..damaged.len());
            match rng.u8(..3) {
                0 => damaged.truncate(at),
                1 => drop(damaged.remove(at)),
                _ => damaged[at] = rng.u8(b'\n' + 1..),
            }
            match entries(&[before, damaged, after].join(&b'\n')) {
                Ok(entries) => assert_eq!(entries.len(), 3, "seed {seed}"),
                Err(error) => {
                    assert!(error.starts_with("line 2: "), "seed {seed}: {error}");
                    named += 1;
                }
            }
        }
        assert!(named > 1000);
    }

    #[test]
    fn a_line_without_end_is_refused() {
        let endless = std::io::BufReader::new(std::io::repeat(b'{'));
        assert_eq!(read(endless, drop), Err("line 1: it is over 16 MiB long".into()));
    }
}
