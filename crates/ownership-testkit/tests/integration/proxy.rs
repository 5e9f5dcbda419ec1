//! These use blocking sockets, so they also show that the proxy needs nothing of the test's runtime.

use std::io::{ErrorKind, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::time::{Duration, Instant};

use ownership_testkit::Proxy;

use crate::Result;

/// How long silence is watched for. Load can hide a leak from this, but cannot fail a sound proxy.
const QUIET: Duration = Duration::from_millis(100);

/// A proxy, its target, and the client's and the server's end of a connection through it.
async fn connected() -> Result<(Proxy, TcpListener, TcpStream, TcpStream)> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let proxy = Proxy::to(listener.local_addr()?).await?;
    let client = TcpStream::connect(("127.0.0.1", proxy.port()))?;
    let (server, _) = listener.accept()?;
    Ok((proxy, listener, client, server))
}

/// The next byte, or `None` at the end of the stream.
fn next(mut socket: &TcpStream) -> Option<u8> {
    socket.set_read_timeout(Some(Duration::from_secs(60))).unwrap();
    let mut byte = [0];
    (socket.read(&mut byte).unwrap() == 1).then_some(byte[0])
}

fn is_silent(socket: &TcpStream) -> bool {
    socket.set_read_timeout(Some(QUIET)).unwrap();
    socket.peek(&mut [0]).is_err_and(|error| error.kind() == ErrorKind::WouldBlock)
}

#[tokio::test]
async fn cut_holds_bytes_both_ways_until_healed() -> Result {
    let (proxy, _listener, mut client, mut server) = connected().await?;
    proxy.cut();
    client.write_all(b"q")?;
    server.write_all(b"r")?;
    assert!(is_silent(&client) && is_silent(&server));
    assert_eq!(proxy.last_request_forwarded(), None);
    proxy.heal();
    assert_eq!((next(&server), next(&client)), (Some(b'q'), Some(b'r')));
    Ok(())
}

#[tokio::test]
async fn cut_hides_a_close_or_an_abort_of_either_side() -> Result {
    for (client_leaves, abort) in [(true, true), (true, false), (false, true), (false, false)] {
        let (proxy, _listener, client, server) = connected().await?;
        let (leaver, mut stayer) = if client_leaves { (client, server) } else { (server, client) };
        if abort {
            // Closing with unread bytes sends RST.
            stayer.write_all(b"x")?;
            leaver.peek(&mut [0])?;
        }
        proxy.cut();
        drop(leaver);
        assert!(is_silent(&stayer));
        proxy.heal();
        assert_eq!(next(&stayer), None);
    }
    Ok(())
}

#[tokio::test]
async fn connection_made_during_a_cut_reaches_nobody_until_healed() -> Result {
    let (proxy, listener, ..) = connected().await?;
    proxy.cut();
    let mut client = TcpStream::connect(("127.0.0.1", proxy.port()))?;
    client.write_all(b"q")?;
    assert!(is_silent(&client));
    listener.set_nonblocking(true)?;
    assert!(listener.accept().is_err());
    listener.set_nonblocking(false)?;
    proxy.heal();
    assert_eq!(next(&listener.accept()?.0), Some(b'q'));
    Ok(())
}

#[tokio::test]
async fn dropped_replies_let_requests_arrive_and_hide_the_servers_close() -> Result {
    let (proxy, _listener, mut client, mut server) = connected().await?;
    proxy.drop_replies();
    let sent = Instant::now();
    client.write_all(b"q")?;
    assert_eq!(next(&server), Some(b'q'));
    assert!(proxy.last_request_forwarded().is_some_and(|at| sent <= at));
    server.write_all(b"r")?;
    drop(server);
    // The first request draws an RST from the closed socket, and the second fails in the proxy.
    for _ in 0..2 {
        client.write_all(b"q")?;
        assert!(is_silent(&client));
    }
    Ok(())
}

#[tokio::test]
async fn delay_holds_replies_until_it_is_over_or_healed() -> Result {
    let (proxy, _listener, mut client, mut server) = connected().await?;
    proxy.delay(QUIET);
    let sent = Instant::now();
    server.write_all(b"1")?;
    assert_eq!(next(&client), Some(b'1'));
    assert!(sent.elapsed() >= QUIET);

    proxy.delay(Duration::from_secs(3600));
    client.write_all(b"q")?;
    assert_eq!(next(&server), Some(b'q'));
    server.write_all(b"2")?;
    assert!(is_silent(&client));
    proxy.heal();
    assert_eq!(next(&client), Some(b'2'));
    Ok(())
}

#[tokio::test]
async fn reset_closes_both_ends_and_spares_later_connections() -> Result {
    let (proxy, listener, client, server) = connected().await?;
    proxy.cut();
    proxy.reset();
    assert_eq!((next(&client), next(&server)), (None, None));
    proxy.heal();
    TcpStream::connect(("127.0.0.1", proxy.port()))?.write_all(b"q")?;
    assert_eq!(next(&listener.accept()?.0), Some(b'q'));
    Ok(())
}

#[tokio::test]
async fn stream_larger_than_every_buffer_arrives_whole() -> Result {
    let (_proxy, _listener, mut client, mut server) = connected().await?;
    let sent = (0..251).collect::<Vec<u8>>().repeat(128 * 1024);
    let mut received = Vec::new();
    std::thread::scope(|scope| {
        let sent = &sent;
        scope.spawn(move || client.write_all(sent));
        server.read_to_end(&mut received)
    })?;
    assert!(received == sent);
    Ok(())
}
