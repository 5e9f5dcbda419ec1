//! Takes programs from conda-forge into a cache folder.

use std::fs::{self, File};
use std::path::PathBuf;
use std::process::Command;
use std::{env, io};

use anyhow::{Context, Result};
use rustix::fs::{FlockOperation, Mode, flock};
use rustix::process::{geteuid, umask};

use crate::process;

pub fn manager() -> Option<&'static str> {
    ["micromamba", "mamba", "conda"].into_iter().find(|program| process::on_path(program))
}

/// Gives the folder of programs of a package such as `postgresql=17`, installing it unless it is in the cache.
pub fn install(package: &str) -> Result<PathBuf> {
    // The server's user must be able to read it.
    let mask = umask(Mode::WGRP | Mode::WOTH);
    let installed = install_into(cache()?, package);
    umask(mask);
    installed
}

fn install_into(cache: PathBuf, package: &str) -> Result<PathBuf> {
    fs::create_dir_all(&cache).with_context(|| format!("cannot create {}", cache.display()))?;
    let lock = File::open(&cache)?;
    flock(&lock, FlockOperation::LockExclusive)?;

    // An environment cannot be renamed into place, so a marker tells a whole one from an interrupted one.
    let prefix = cache.join(package.replace('=', "-"));
    let marker = prefix.join(".complete");
    if !marker.exists() {
        let manager = manager().with_context(|| {
            format!("{package} comes from conda-forge: install micromamba, mamba or conda first")
        })?;
        eprintln!(
            "Installing {package} with {manager} into {}; delete that folder to undo it.",
            prefix.display()
        );
        match fs::remove_dir_all(&prefix) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {}
            removed => removed.with_context(|| format!("cannot clear {}", prefix.display()))?,
        }
        let mut create = Command::new(manager);
        create.args([
            "create",
            "--yes",
            "--quiet",
            "--override-channels",
            "--channel",
            "conda-forge",
            "--prefix",
        ]);
        process::run(create.arg(&prefix).arg(package))?;
        File::create(marker)?;
    }
    Ok(prefix.join("bin"))
}

/// Under root the server runs as another user, who cannot enter root's home.
fn cache() -> Result<PathBuf> {
    let base = if geteuid().is_root() {
        Some("/var/cache".into())
    } else {
        let configured =
            env::var_os("XDG_CACHE_HOME").map(PathBuf::from).filter(|folder| folder.is_absolute());
        configured.or_else(|| Some(env::home_dir()?.join(".cache")))
    };
    Ok(base
        .context("there is no home folder for a cache: set XDG_CACHE_HOME")?
        .join("storage-ownership"))
}
