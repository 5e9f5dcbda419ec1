//! The service is the `catalog` program. This library only has the guide's code compiled as tests.

#[cfg(doctest)]
#[doc = include_str!("../../../docs/guide.md")]
struct Guide;
