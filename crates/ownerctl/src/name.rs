//! Roots, labels and job keys on the command line. The library checks the rest of what a name is.

/// A value parser that refuses a misplaced connection string. As a name it would be stored and
/// shown, password and all, and the command would act on another database than was meant.
pub fn parse(text: &str) -> Result<String, &'static str> {
    let starts = ["postgres://", "postgresql://", "password="];
    let gives_it_away = |word: &str| starts.iter().any(|start| word.starts_with(start));
    match text.to_lowercase().split_whitespace().any(gives_it_away) {
        true => Err("expected a name such as media; a connection string goes in --url"),
        false => Ok(text.into()),
    }
}
