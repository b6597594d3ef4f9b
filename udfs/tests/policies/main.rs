//! Seeded property tests of every policy, through the crate's public interface.

mod custom;
mod dates;
mod discovery;
mod every_policy;
mod golden;
mod identifiers;
mod inference;
mod layouts;
mod nested;
mod numbers;
mod one_to_one;
mod picks;
mod replacements;
mod support;
mod validators;
mod values;
