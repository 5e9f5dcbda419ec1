//! How a term ended, as a shape and a colour. The shape alone tells them apart.

use storage_ownership::{Standing, TermRecord};

#[derive(PartialEq)]
pub struct Mark {
    pub name: &'static str,
    /// Dark enough for white text.
    pub colour: &'static str,
    /// A path around the origin, about 10 wide.
    shape: &'static str,
    filled: bool,
}

const BLUE: &str = "#2563a8";
const GREEN: &str = "#1a7f4b";
const RED: &str = "#c22f2f";
const AMBER: &str = "#a85a00";
const PURPLE: &str = "#7a45b8";
const GREY: &str = "#656d76";

const ARROW: &str = "M-4-5L5 0L-4 5Z";
const CIRCLE: &str = "M-4 0a4 4 0 1 0 8 0a4 4 0 1 0-8 0Z";
const SQUARE: &str = "M-4-4h8v8h-8Z";

/// In the order of the legend, and of who gets a place where there is no room for all.
pub static MARKS: [Mark; 10] = [
    Mark { name: "holding", colour: GREEN, shape: ARROW, filled: true },
    Mark { name: "lost, still open", colour: RED, shape: ARROW, filled: false },
    Mark { name: "evicted", colour: PURPLE, shape: "M-5-4H5L0 5Z", filled: true },
    Mark { name: "expired", colour: RED, shape: "M0-5L5 0L0 5L-5 0Z", filled: true },
    Mark { name: "lost", colour: RED, shape: "M-4-4L4 4M4-4L-4 4", filled: false },
    Mark { name: "superseded", colour: PURPLE, shape: "M-5 4H5L0-5Z", filled: true },
    Mark { name: "abandoned", colour: GREY, shape: CIRCLE, filled: false },
    Mark { name: "exit not 0", colour: AMBER, shape: SQUARE, filled: true },
    Mark { name: "closed", colour: BLUE, shape: CIRCLE, filled: true },
    Mark { name: "other", colour: GREY, shape: SQUARE, filled: false },
];

impl Mark {
    pub fn of(term: &TermRecord) -> &'static Self {
        let name = match (term.ending.as_deref(), term.state) {
            (Some("closed"), _) if term.exit_status.unwrap_or(0) != 0 => "exit not 0",
            (Some(ending), _) => ending,
            (None, Standing::Holding) => "holding",
            (None, _) => "lost, still open",
        };
        let [known @ .., other] = &MARKS;
        known.iter().find(|mark| mark.name == name).unwrap_or(other)
    }

    pub fn at(&self, x: f64, y: f64) -> String {
        let Self { colour, shape, filled, .. } = *self;
        let fill = if filled { colour } else { "none" };
        format!(
            r#"<path transform="translate({x:.1} {y:.1})" d="{shape}" fill="{fill}" stroke="{colour}" stroke-width="2" stroke-linejoin="round"/>"#
        )
    }
}
