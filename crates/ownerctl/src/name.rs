//! Roots, labels and job keys on the command line. The library checks the rest of what a name is.

/// A value parser that refuses a misplaced connection string. As a name it would be stored and
/// shown, password and all, and the command would act on another database than was meant.
pub fn parse(text: &str) -> Result<String, &'static str> {
    let lower = text.to_lowercase();
    let mut authorities = lower.split("://").skip(1).filter_map(|rest| rest.split('/').next());
    let has_login = authorities.any(|it| it.rsplit_once('@').is_some_and(|it| it.0.contains(':')));
    let signs = ["postgres://", "postgresql://", "password="];
    match has_login || signs.iter().any(|sign| lower.contains(sign)) {
        true => Err("expected a name such as media; a connection string goes in --url"),
        false => Ok(text.into()),
    }
}

#[test]
fn a_url_without_a_password_can_name_a_storage() {
    for text in ["s3://bucket/media", "ssh://app@host:22/a:b@c", "api:v2@web-1"] {
        assert_eq!(parse(text).as_deref(), Ok(text));
    }
}
