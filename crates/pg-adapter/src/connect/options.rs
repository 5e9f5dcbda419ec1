//! Every option of libpq and sqlx, its environment variable, and what we do with it.

use std::collections::{BTreeMap, HashMap};
use std::ffi::OsString;
use std::path::PathBuf;

use super::syntax::Pairs;

/// What a connection string is read against.
#[derive(Clone)]
pub struct Environment {
    variables: HashMap<OsString, OsString>,
    pub(super) socket_folder: PathBuf,
}

impl Environment {
    /// These variables and no others (`PG*` and `HOME` are read), and the folder of the socket to
    /// use when no host is named.
    pub fn new<K: Into<OsString>, V: Into<OsString>>(
        variables: impl IntoIterator<Item = (K, V)>,
        socket_folder: impl Into<PathBuf>,
    ) -> Self {
        let variables = variables.into_iter().map(|(k, v)| (k.into(), v.into())).collect();
        Self { variables, socket_folder: socket_folder.into() }
    }

    pub(super) fn of_process() -> Self {
        // Where the system's packages put it. Trying both would let any local user stand in for a
        // stopped server.
        let folder = if cfg!(target_os = "linux") { "/var/run/postgresql" } else { "/tmp" };
        let home = std::env::home_dir().map(|home| ("HOME".into(), home.into_os_string()));
        Self::new(std::env::vars_os().chain(home), folder)
    }

    pub(super) fn home(&self) -> Option<PathBuf> {
        self.get("HOME").map(PathBuf::from)
    }

    fn get(&self, name: &str) -> Option<&OsString> {
        self.variables.get(std::ffi::OsStr::new(name)).filter(|value| !value.is_empty())
    }
}

impl std::fmt::Debug for Environment {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Environment").finish_non_exhaustive()
    }
}

#[derive(Clone, Copy)]
enum Use {
    Read,
    /// It has no bearing on where, as whom or how safely we connect.
    Ignored,
    /// Refused, but for the values that ask for what we do anyway.
    Only(&'static [&'static str]),
}
use Use::{Ignored, Only, Read};

const OPTIONS: &[(&str, &str, Use)] = &[
    ("host", "PGHOST", Read),
    ("hostaddr", "PGHOSTADDR", Read),
    ("port", "PGPORT", Read),
    ("dbname", "PGDATABASE", Read),
    ("user", "PGUSER", Read),
    ("password", "PGPASSWORD", Read),
    ("passfile", "PGPASSFILE", Read),
    ("options", "PGOPTIONS", Read),
    ("application_name", "PGAPPNAME", Read),
    ("fallback_application_name", "", Read),
    ("connect_timeout", "PGCONNECT_TIMEOUT", Read),
    ("target_session_attrs", "PGTARGETSESSIONATTRS", Read),
    ("channel_binding", "PGCHANNELBINDING", Read),
    ("keepalives", "", Read),
    ("keepalives_idle", "", Read),
    ("keepalives_interval", "", Read),
    ("keepalives_count", "", Read),
    ("tcp_user_timeout", "", Read),
    ("sslmode", "PGSSLMODE", Read),
    ("sslnegotiation", "PGSSLNEGOTIATION", Read),
    ("sslrootcert", "PGSSLROOTCERT", Read),
    ("sslcert", "PGSSLCERT", Read),
    ("sslkey", "PGSSLKEY", Read),
    ("client_encoding", "", Ignored),
    ("load_balance_hosts", "", Ignored),
    ("sslcompression", "", Ignored),
    ("krbsrvname", "", Ignored),
    ("gsslib", "", Ignored),
    ("gssdelegation", "", Ignored),
    ("max_protocol_version", "", Ignored),
    ("statement-cache-capacity", "", Ignored),
    ("gssencmode", "PGGSSENCMODE", Only(&["disable", "prefer"])),
    ("sslsni", "PGSSLSNI", Only(&["1"])),
    ("sslcertmode", "PGSSLCERTMODE", Only(&["allow"])),
    ("requiressl", "PGREQUIRESSL", Only(&["0"])),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION", Only(&["TLSv1", "TLSv1.1", "TLSv1.2"])),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION", Only(&["TLSv1.3"])),
    ("min_protocol_version", "PGMINPROTOCOLVERSION", Only(&["3.0"])),
    ("replication", "", Only(&["0", "false", "off", "no"])),
    ("service", "PGSERVICE", Only(&[])),
    ("sslcrl", "PGSSLCRL", Only(&[])),
    ("sslcrldir", "PGSSLCRLDIR", Only(&[])),
    ("sslpassword", "", Only(&[])),
    ("requirepeer", "PGREQUIREPEER", Only(&[])),
    ("require_auth", "PGREQUIREAUTH", Only(&[])),
];

fn find(key: &str) -> Option<&'static str> {
    let key = match key {
        "ssl-mode" => "sslmode",
        "ssl-root-cert" | "ssl-ca" => "sslrootcert",
        "ssl-cert" => "sslcert",
        "ssl-key" => "sslkey",
        "keepalives_retries" => "keepalives_count",
        key => key,
    };
    OPTIONS.iter().map(|option| option.0).find(|name| *name == key)
}

/// The server setting in sqlx's `options[name]=value`.
fn setting(key: &str) -> Option<&str> {
    key.strip_prefix("options[")?.strip_suffix(']')
}

pub(super) fn is_known(key: &str) -> bool {
    find(key).is_some() || setting(key).is_some()
}

/// The options that we read, from the string or else the environment. None is empty.
pub(super) struct Options(BTreeMap<&'static str, Given>);

struct Given {
    value: String,
    /// The option's or the variable's name, whichever the user must mend.
    source: &'static str,
}

impl Options {
    pub(super) fn gather(pairs: Pairs, environment: &Environment) -> Result<Self, String> {
        let mut written = HashMap::new();
        let mut settings = String::new();
        let mut after_password = false;
        for (key, value) in pairs {
            let secret = key.ends_with("password") || holds_secret(&value);
            if is_known(&key) && value.contains("sslmode=") {
                return Err("`sslmode` is inside another option's value, where it has no effect; \
                            check what separates the options, and that none is empty"
                    .into());
            }
            if let Some(name) = setting(&key) {
                let escaped = format!("{name}={value}").replace('\\', r"\\").replace(' ', r"\ ");
                settings += &format!(" -c {escaped}");
            } else if let Some(name) = find(&key) {
                // Taken for "not given", it would hide the variable and mean the weak default.
                if value.is_empty() && matches!(name, "sslmode" | "channel_binding") {
                    return Err(format!("`{name}` is empty"));
                }
                written.insert(name, value);
            } else if key == "ssl" && value == "true" {
                // JDBC's spelling asks for TLS, and must not undo a request to verify it.
                let mode = written.entry("sslmode").or_default();
                if !mode.to_ascii_lowercase().starts_with("verify") {
                    *mode = "require".into();
                }
            } else if after_password {
                return Err("the option after the password is unknown; if it is a part of the \
                            password, quote or percent-encode that"
                    .into());
            } else {
                return Err(format!("unknown option `{}`", key.escape_debug()));
            }
            after_password = secret;
        }

        let mut options = BTreeMap::new();
        for &(name, variable, usage) in OPTIONS {
            let (mut value, source) = match (written.remove(name), environment.get(variable)) {
                (Some(value), _) => (value, name),
                (None, Some(value)) => {
                    (value.to_str().ok_or(format!("`{variable}` is not UTF-8"))?.into(), variable)
                }
                (None, None) => (String::new(), name),
            };
            if name == "options" {
                value += &settings;
            }
            match usage {
                _ if value.is_empty() => {}
                Read if value.contains('\0') => return Err(format!("`{source}` holds a NUL")),
                Read if name != "password" && holds_secret(&value) => {
                    return Err(format!(
                        "`{source}` seems to hold a password or a key; check what separates the \
                         options, and give keys and certificates as paths"
                    ));
                }
                Read => drop(options.insert(name, Given { value, source })),
                Ignored => {}
                Only([]) => return Err(format!("`{source}` is not supported")),
                Only(values) if values.contains(&value.as_str()) => {}
                Only(values) => {
                    return Err(format!("`{source}` is supported only as {}", values.join(", ")));
                }
            }
        }
        Ok(Self(options))
    }

    pub(super) fn get(&self, name: &str) -> Option<&str> {
        self.0.get(name).map(|given| given.value.as_str())
    }

    /// An error about the value of `name`, which it does not repeat.
    pub(super) fn invalid(&self, name: &str, rule: &str) -> String {
        format!("`{}` {rule}", self.0.get(name).map_or(name, |given| given.source))
    }
}

/// Hosts, names and paths appear in errors, and `user= password=x` names the user `password=x`.
fn holds_secret(value: &str) -> bool {
    value.to_ascii_lowercase().contains("password=")
        || value.contains("-----BEGIN")
        || (value.contains("://") && value.contains('@'))
}
