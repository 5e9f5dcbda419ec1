//! The testkit against real servers.

mod cleanup;
mod conformance;
mod locate;
mod pgbouncer;
mod postgres;
mod proxy;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

async fn connect(url: &str) -> Result<tokio_postgres::Client> {
    let (client, driver) = tokio_postgres::connect(url, tokio_postgres::NoTls).await?;
    tokio::spawn(driver);
    Ok(client)
}

/// The first column of the first row, as text.
async fn value(client: &tokio_postgres::Client, sql: &str) -> Result<String> {
    let messages = client.simple_query(sql).await?;
    let first = messages.iter().find_map(|message| match message {
        tokio_postgres::SimpleQueryMessage::Row(row) => row.get(0),
        _ => None,
    });
    Ok(first.ok_or("no value")?.to_owned())
}

/// Set in a process started by [`rerun`], where the test plays the part of the program under test.
const CHILD: &str = "TESTKIT_CHILD";

/// Runs a test again in a process of its own.
fn rerun(test: &str) -> Result<tokio::process::Command> {
    let mut command = tokio::process::Command::new(std::env::current_exe()?);
    command.args(["--exact", "--nocapture", test]).env(CHILD, "1").kill_on_drop(true);
    Ok(command)
}

fn is_child() -> bool {
    std::env::var_os(CHILD).is_some()
}
