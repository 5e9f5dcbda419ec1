use std::io::ErrorKind;

use ownership_testkit::Postgres;

use crate::{Result, is_child, rerun};

#[tokio::test]
async fn wrong_pg_bin_is_an_error_though_a_server_is_installed() -> Result {
    if is_child() {
        let error = Postgres::start().await.unwrap_err();
        assert_eq!(error.kind(), ErrorKind::InvalidInput);
        println!("{error}");
        return Ok(());
    }
    let mut child = rerun("locate::wrong_pg_bin_is_an_error_though_a_server_is_installed")?;
    let printed = String::from_utf8(child.env("PG_BIN", "/no/such/folder").output().await?.stdout)?;
    assert!(printed.contains(r#"PG_BIN is "/no/such/folder""#), "{printed}");
    Ok(())
}
