//! The testkit against real servers.

mod postgres;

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
