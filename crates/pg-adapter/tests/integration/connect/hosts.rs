//! Host lists, the deadline, and which failures are worth another try.

use ownership_testkit::Proxy;
use tokio::net::TcpSocket;
use tokio::time::Instant;

use super::*;

fn list(ports: &[u16], options: &str) -> Target {
    let hosts: Vec<_> = ports.iter().map(|port| format!("127.0.0.1:{port}")).collect();
    target(&format!("postgres://postgres@{}?{options}", hosts.join(",")))
}

/// A port that refuses connections for as long as the socket lives.
fn closed_port() -> (TcpSocket, u16) {
    let socket = TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let port = socket.local_addr().unwrap().port();
    (socket, port)
}

#[tokio::test]
async fn a_standby_is_skipped_until_it_is_promoted() {
    // A standby refuses every query at this level.
    let builder = Postgres::builder().setting("default_transaction_isolation", "serializable");
    let primary = builder.start().await.unwrap();
    run(&primary, "ALTER ROLE postgres SET default_transaction_isolation = 'read committed'").await;
    run(&primary, "CREATE ROLE app LOGIN").await;
    let standby = primary.replica().await.unwrap();
    let (_socket, closed) = closed_port();

    let both = list(&[closed, standby.port(), primary.port()], "user=app&dbname=postgres");
    let link = both.connect().await.unwrap();
    assert_eq!(link.server().host, format!("127.0.0.1:{}", primary.port()));
    assert_cancels(&link, &primary).await;

    let none = list(&[standby.port(), closed], "");
    let standby_named = format!("{}: the server is a standby", standby.port());
    assert_fails(none.connect().await, Kind::Standby, &standby_named);
    assert_fails(none.connect().await, Kind::Standby, &format!("{closed}: Connection refused"));
    assert_eq!(none.connect_client().await.unwrap_err().kind(), Kind::Standby);

    standby.promote().await.unwrap();
    assert_eq!(
        none.connect().await.unwrap().server().host,
        format!("127.0.0.1:{}", standby.port())
    );
}

#[tokio::test(start_paused = true)]
async fn silent_hosts_share_one_deadline() {
    let silent = [(); 2].map(|()| std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    let ports = silent.each_ref().map(|listener| listener.local_addr().unwrap().port());
    let start = Instant::now();
    let error = list(&ports, "connect_timeout=8").connect().await.unwrap_err();
    assert_eq!((error.kind(), start.elapsed().as_secs()), (Kind::Unreachable, 8));
    assert!(ports.iter().all(|port| error.to_string().contains(&format!("{port}: timed out"))));
}

#[tokio::test]
async fn a_silent_host_leaves_time_for_the_next() {
    let postgres = Postgres::start().await.unwrap();
    let silent = Proxy::start(&postgres).await.unwrap();
    silent.cut();
    // The first of 60 hosts has one of the 60 seconds.
    let mut ports = [postgres.port(); 60];
    ports[0] = silent.port();
    let link = list(&ports, "connect_timeout=60").connect().await.unwrap();
    assert_eq!(link.server().host, format!("127.0.0.1:{}", postgres.port()));
}

#[tokio::test]
async fn a_full_or_stopping_server_is_transient_and_a_refusal_is_not() {
    let builder = Postgres::builder().setting("max_connections", "5");
    let postgres = builder.start().await.unwrap();
    let admin = postgres.connect().await.unwrap();
    let setup = "CREATE ROLE app LOGIN; REVOKE CONNECT ON DATABASE postgres FROM PUBLIC";
    admin.batch_execute(setup).await.unwrap();
    let app = target(&postgres.url_as("app", "postgres"));
    assert_fails(app.connect().await, Kind::LoginRefused, "CONNECT");

    let superuser = target(&postgres.url());
    let mut held = Vec::new();
    let full = loop {
        match superuser.connect().await {
            Ok(link) => held.push(link),
            full => break full,
        }
    };
    assert_fails(full, Kind::Unreachable, "53300");

    // A smart shutdown waits for `admin`, and turns newcomers away meanwhile.
    let data: String = admin.query_one("SHOW data_directory", &[]).await.unwrap().get(0);
    let pid_file = fs::read_to_string(Path::new(&data).join("postmaster.pid")).unwrap();
    let pid = rustix::process::Pid::from_raw(pid_file.lines().next().unwrap().parse().unwrap());
    rustix::process::kill_process(pid.unwrap(), rustix::process::Signal::TERM).unwrap();
    let stopping = eventually("it says that it is stopping", || async {
        superuser.connect().await.err().filter(|error| error.to_string().contains("57P03"))
    });
    assert_eq!(stopping.await.kind(), Kind::Unreachable);
}
