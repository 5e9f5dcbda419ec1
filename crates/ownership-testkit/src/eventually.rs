//! Waiting for a condition.

use std::time::Duration;

/// The bound on every wait. It only turns a hang into a failure, so it allows for a heavily loaded machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);
pub(crate) const POLL: Duration = Duration::from_millis(10);

/// What a check given to [`eventually()`] returns: `false` and `None` mean "not yet".
pub trait Outcome {
    /// What the wait gives back.
    type Value;

    /// The value, if the condition holds.
    fn into_value(self) -> Option<Self::Value>;
}

impl Outcome for bool {
    type Value = ();

    fn into_value(self) -> Option<()> {
        self.then_some(())
    }
}

impl<T> Outcome for Option<T> {
    type Value = T;

    fn into_value(self) -> Self {
        self
    }
}

/// Repeats `check` every 10 ms until it gives `true` or `Some`, and returns the value.
///
/// ```
/// # #[tokio::main] async fn main() {
/// let task = tokio::spawn(async {});
/// ownership_testkit::eventually("the task ends", || async { task.is_finished() }).await;
/// # }
/// ```
///
/// # Panics
///
/// After a minute, even if a check hangs, with `what` in the message.
pub async fn eventually<F, O>(what: &str, check: impl FnMut() -> F) -> O::Value
where
    F: Future<Output = O>,
    O: Outcome,
{
    poll(check).await.unwrap_or_else(|| panic!("still not true after {PATIENCE:?}: {what}"))
}

pub(crate) async fn poll<F, O>(mut check: impl FnMut() -> F) -> Option<O::Value>
where
    F: Future<Output = O>,
    O: Outcome,
{
    let repeat = async {
        loop {
            if let Some(value) = check().await.into_value() {
                return value;
            }
            tokio::time::sleep(POLL).await;
        }
    };
    tokio::time::timeout(PATIENCE, repeat).await.ok()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn checks_repeat_until_there_is_a_value() {
        let mut answers = [None, None, Some(7)].into_iter();
        assert_eq!(eventually("a value", || std::future::ready(answers.next().flatten())).await, 7);
    }

    #[tokio::test(start_paused = true)]
    #[should_panic(expected = "the check returns")]
    async fn hanging_check_panics_with_what_was_awaited() {
        eventually("the check returns", std::future::pending::<bool>).await;
    }
}
