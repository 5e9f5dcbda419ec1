//! The async interface.

use std::future::poll_fn;
use std::os::unix::fs::symlink;
use std::pin::pin;
use std::task::Poll;
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt, ReadBuf, duplex, repeat};

use super::*;
use crate::DirectoryFence;

const MIB: u64 = 1 << 20;

async fn fence(dir: &Path) -> DirectoryFence {
    DirectoryFence::open(dir, &term(1, WRITER)).await.unwrap()
}

async fn eventually(condition: impl Fn() -> bool) {
    let wait = async {
        while !condition() {
            tokio::time::sleep(Duration::from_millis(1)).await;
        }
    };
    tokio::time::timeout(Duration::from_secs(60), wait).await.unwrap();
}

#[tokio::test]
async fn tasks_sharing_a_fence_publish_streams_byte_for_byte() {
    let (_temp, dir) = temp();
    let fence = fence(&dir).await;
    let tasks = [0, 1, MIB / 2, MIB + 7].map(|length| {
        let fence = fence.clone();
        tokio::spawn(async move {
            let part: Vec<_> = (0..length).map(|i| (i % 251) as u8).collect();
            let path = format!("./ü b/{length}");
            assert_eq!(fence.write_from(&path, &part[..]).await.unwrap(), length);
            assert!(fs::read(fence.directory().join(&path)).unwrap() == part);

            let mut whole = fence.stage(&path).unwrap();
            whole.append(b"head").await.unwrap();
            assert_eq!(whole.append_from(&part[..]).await.unwrap(), length);
            assert!(fs::read(fence.directory().join(&path)).unwrap() == part);
            whole.publish().await.unwrap();
            assert!(
                fs::read(fence.directory().join(&path)).unwrap() == [b"head", &part[..]].concat()
            );
        })
    });
    for task in tasks {
        task.await.unwrap();
    }
}

#[tokio::test]
async fn a_second_name_outlives_changes_to_the_first() {
    let (_temp, dir) = temp();
    let fence = fence(&dir).await;
    fence.write("a", b"v1").await.unwrap();
    fence.write("b", String::from("replaced")).await.unwrap();
    for to in ["b", "b", "a"] {
        fence.link("a", to).await.unwrap();
    }
    fence.write("a", "v2").await.unwrap();
    fence.remove("a").await.unwrap();
    assert_eq!((tree(&dir), staged(&dir)), ([("b".into(), "v1".into())].into(), vec![]));
}

#[tokio::test]
async fn what_is_missing_is_named_and_not_created() {
    let (_temp, dir) = temp();
    let error = DirectoryFence::open(dir.join("typo"), &term(1, WRITER)).await.unwrap_err();
    assert!(error.to_string().contains("typo\": No such file"), "{error}");
    let fence = fence(&dir).await;
    for missing in ["a", "p/a"] {
        for result in [fence.remove(missing).await, fence.link(missing, "q/b").await] {
            assert!(matches!(result, Err(Error::NotFound { path }) if path == Path::new(missing)));
        }
    }
    assert_eq!((tree(&dir).len(), staged(&dir).len()), (0, 0));
}

#[tokio::test]
async fn paths_that_name_no_file_inside_the_directory_are_refused() {
    let (_temp, outside) = temp();
    let dir = outside.join("blobs");
    fs::create_dir_all(dir.join("full/empty")).unwrap();
    fs::create_dir(outside.join("other")).unwrap();
    fs::write(outside.join("other/x"), "outside").unwrap();
    symlink("../other", dir.join("out")).unwrap();
    symlink("../other/x", dir.join("alias")).unwrap();
    symlink(FOLDER, dir.join("in")).unwrap();
    let fence = fence(&dir).await;
    fence.write("a", "x").await.unwrap();

    let before = tree(&outside);
    let (absolute, long) = (outside.join("other/x"), "n".repeat(256));
    for (paths, cause) in [
        (&["../other/x", "full/../a", ".."][..], "\"..\""),
        (&[absolute.to_str().unwrap()], "absolute"),
        (&["out/x", "out/new/x", "alias", "in/binding"], "symbolic link"),
        (&[".ownership", "./.ownership/binding", ".Ownership/x", "p/.ownership/x"], "own folder"),
        (&["", ".", "a/", "a/."], "file's name"),
        (&["full", "full/empty"], "a directory"),
        (&["a/b"], "through a file"),
        (&["p/a\0"], "NUL"),
        (&[&long, &("p/".repeat(600) + "a")], "longer"),
    ] {
        for path in paths {
            for result in [
                fence.write(path, "y").await,
                fence.remove(path).await,
                fence.link(path, "b").await,
                fence.link("a", path).await,
            ] {
                let expected = matches!(&result, Err(Error::InvalidPath { problem, .. }) if problem.contains(cause));
                assert!(expected, "{path:?}: {result:?}");
            }
        }
    }
    assert_eq!((tree(&outside), staged(&dir)), (before, vec![]));
}

#[tokio::test]
async fn all_but_a_chunk_of_a_stream_is_on_disk_and_a_stale_one_stops_early() {
    let (_temp, dir) = temp();
    let mut file = fence(&dir).await.stage("a").unwrap();
    file.append_from(repeat(1).take(8 * MIB)).await.unwrap();
    assert!(staged(&dir)[0].metadata().unwrap().len() >= 7 * MIB);
    open(&dir, 2, WRITER).unwrap();
    assert_eq!(replaced_by(file.append_from(repeat(1).take(8 * MIB)).await), 2);
}

struct Broken;

impl AsyncRead for Broken {
    fn poll_read(
        self: std::pin::Pin<&mut Self>,
        _: &mut std::task::Context<'_>,
        _: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        Poll::Ready(Err(io::ErrorKind::ConnectionReset.into()))
    }
}

#[tokio::test]
async fn a_file_with_a_failed_or_cancelled_append_is_never_published() {
    let (_temp, dir) = temp();
    let fence = fence(&dir).await;
    let mut failed = fence.stage("a").unwrap();
    let result = failed.append_from(repeat(1).take(MIB).chain(Broken)).await;
    assert!(matches!(result, Err(Error::Content { .. })));

    let mut cancelled = fence.stage("a").unwrap();
    let (mut client, body) = duplex(1 << 16);
    let sent = vec![1; MIB as usize];
    tokio::select! {
        _ = cancelled.append_from(body) => unreachable!(),
        _ = client.write_all(&sent) => {}
    }
    for mut file in [failed, cancelled] {
        file.append(b"more").await.unwrap_err();
        assert!(file.publish().await.unwrap_err().to_string().contains("earlier append"));
    }
    eventually(|| staged(&dir).is_empty()).await;
    assert_eq!(tree(&dir).len(), 0);
}

#[tokio::test]
async fn a_cancelled_write_leaves_no_litter_and_never_lands_on_a_later_one() {
    let (_temp, dir) = temp();
    for polls in 0..24 {
        let fence = fence(&dir).await;
        {
            let mut write = pin!(fence.write_from("a", repeat(1).take(MIB + 1)));
            for _ in 0..polls {
                if poll_fn(|cx| Poll::Ready(write.as_mut().poll(cx).is_ready())).await {
                    break;
                }
                std::thread::sleep(Duration::from_micros(100));
            }
        }
        assert!(fs::metadata(dir.join("a")).ok().is_none_or(|a| [5, MIB + 1].contains(&a.len())));
        fence.write("a", "later").await.unwrap();
        eventually(|| staged(&dir).is_empty()).await;
        drop(fence);
        eventually(|| stagings(&dir).is_empty()).await;
        assert!(fs::read(dir.join("a")).unwrap() == b"later");
    }
}

#[test]
fn no_system_call_is_made_on_the_runtime_even_by_a_drop() {
    let (_temp, dir) = temp();
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().build().unwrap();
    let work = async {
        let fence = fence(&dir).await;
        fence.write_from("p/a", repeat(1).take(MIB)).await.unwrap();
        fence.link("p/a", "b").await.unwrap();
        fence.remove("b").await.unwrap();
        let mut file = fence.stage("c").unwrap();
        file.append_from(repeat(1).take(MIB)).await.unwrap();
        drop((fence, file));
        eventually(|| stagings(&dir).is_empty()).await;
    };
    at_every_step(|| panic!("a system call on the runtime"), || runtime.block_on(work));

    let fence = runtime.block_on(fence(&dir));
    drop((runtime, fence));
    assert_eq!(stagings(&dir).len(), 0);
}
