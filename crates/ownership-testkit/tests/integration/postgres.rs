use std::net::TcpStream;

use ownership_testkit::{Postgres, Proxy, eventually};

use crate::{Result, connect, value};

#[tokio::test]
async fn server_answers_on_both_loopbacks_its_socket_and_to_its_own_programs() -> Result {
    let postgres = Postgres::start().await?;
    let client = postgres.connect().await?;
    let version: u32 = value(&client, "SHOW server_version_num").await?.parse()?;
    assert_eq!(version / 10_000, postgres.major_version());
    assert_eq!(value(&client, "SHOW fsync").await?, "off");

    client.batch_execute(r#"CREATE ROLE "zoë @/?" LOGIN"#).await?;
    let other = connect(&postgres.url_as("zoë @/?", "template1")).await?;
    assert_eq!(
        value(&other, "SELECT current_user || current_database()").await?,
        "zoë @/?template1"
    );

    // Some containers have no IPv6 loopback for anyone to listen on.
    assert_eq!(
        TcpStream::connect(("::1", postgres.port())).is_ok(),
        std::net::TcpListener::bind("[::1]:0").is_ok()
    );

    let psql = postgres.command("psql").args(["-XAtc", "SHOW port"]).output().await?;
    assert_eq!(String::from_utf8(psql.stdout)?.trim(), postgres.port().to_string());
    Ok(())
}

#[tokio::test]
async fn settings_files_and_hba_lines_apply() -> Result {
    let postgres = Postgres::builder()
        .setting("test.text", "it's a \\ # and\nmore")
        .setting("include", "extra.conf")
        .file("extra.conf", "work_mem = 7MB")
        .hba("host all all 127.0.0.1/32 reject")
        .start()
        .await?;
    let client = postgres.connect().await?;
    assert_eq!(value(&client, "SHOW test.text").await?, "it's a \\ # and\nmore");
    assert_eq!(value(&client, "SHOW work_mem").await?, "7MB");
    assert!(connect(&postgres.url()).await.is_err());
    assert!(postgres.log().contains("pg_hba.conf rejects connection"));
    Ok(())
}

#[tokio::test]
async fn refused_setting_is_named() {
    let error = Postgres::builder().setting("no_such_setting", "1").start().await.unwrap_err();
    assert!(error.to_string().contains("no_such_setting"), "{error}");
}

#[tokio::test]
async fn restart_keeps_unlogged_rows_and_a_crash_empties_them() -> Result {
    let postgres = Postgres::start().await?;
    let tables = "CREATE TABLE logged AS SELECT 1; CREATE UNLOGGED TABLE unlogged AS SELECT 1";
    let counts = "SELECT (SELECT count(*) FROM logged) || ' ' || (SELECT count(*) FROM unlogged)";
    postgres.connect().await?.batch_execute(tables).await?;

    postgres.restart().await?;
    assert_eq!(value(&connect(&postgres.url()).await?, counts).await?, "1 1");
    postgres.crash().await?;
    assert_eq!(value(&connect(&postgres.url()).await?, counts).await?, "1 0");

    postgres.stop().await?;
    assert!(TcpStream::connect(("127.0.0.1", postgres.port())).is_err());
    assert!(connect(&Proxy::start(&postgres).await?.url()).await.is_err());
    Ok(())
}

#[tokio::test]
async fn replica_streams_can_be_synchronous_and_can_be_promoted() -> Result {
    let primary = Postgres::start().await?;
    let replica = primary.replica().await?;
    let (writer, reader) = (primary.connect().await?, replica.connect().await?);
    assert_eq!(value(&reader, "SELECT pg_is_in_recovery()").await?, "t");

    writer
        .batch_execute(&format!(
            "ALTER SYSTEM SET synchronous_standby_names = '{}'",
            Postgres::REPLICA_NAME
        ))
        .await?;
    writer.batch_execute("SELECT pg_reload_conf(); CREATE TABLE copied AS SELECT 7").await?;
    eventually("the replica is synchronous", || async {
        value(&writer, "SELECT sync_state FROM pg_stat_replication")
            .await
            .is_ok_and(|state| state == "sync")
    })
    .await;
    assert_eq!(
        eventually("the row arrives", || async { value(&reader, "TABLE copied").await.ok() }).await,
        "7"
    );

    assert!(primary.promote().await.is_err());
    replica.promote().await?;
    reader.batch_execute("INSERT INTO copied VALUES (8)").await?;
    assert_eq!(
        value(&reader, "SELECT left(pg_walfile_name(pg_current_wal_lsn()), 8)").await?,
        "00000002"
    );
    Ok(())
}
