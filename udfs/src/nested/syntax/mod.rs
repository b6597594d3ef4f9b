//! The syntaxes of documents. Each is read as one stream of events, which say where every name and scalar stands.

mod hstore;
mod json;
mod php;
mod xml;
mod yaml;

use std::borrow::Cow;
use std::ops::Range;

use crate::{Kind, Rule};

pub enum Event<'a> {
    /// Each with where it starts.
    Object(usize),
    Array(usize),
    /// With where the object or array ends.
    End(usize),
    /// Of the next value.
    Name(Token<'a>),
    Scalar(Token<'a>),
    Null,
}

pub struct Token<'a> {
    /// With its quotes and all else that is written anew.
    pub range: Range<usize>,
    pub text: Cow<'a, str>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    String,
    Number,
    Flag,
    /// A name that cannot be replaced, as an XML element's.
    Fixed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Php,
    Xml,
    Hstore,
    Yaml,
    /// No document: the whole text is one scalar.
    Plain,
}

/// The syntaxes that a column's values are read in.
#[derive(Clone, Copy, PartialEq)]
pub enum Reading {
    Json,
    /// A column of XML or `hstore`.
    Markup,
    /// Any, and plain text.
    Any,
}

impl Reading {
    pub fn of(rule: Option<&Rule>, kind: Kind) -> Self {
        match kind {
            Kind::Markup => Self::Markup,
            Kind::Text if rule.is_none_or(|rule| rule.text("syntax") == Some("any")) => Self::Any,
            _ => Self::Json,
        }
    }

    /// Fills `events` from a value. `None` if it is in none of the syntaxes.
    pub fn read<'a>(self, text: &'a str, events: &mut Vec<Event<'a>>) -> Option<Syntax> {
        let syntax = match (self, text.trim_start().as_bytes()) {
            (Self::Json, _) | (Self::Any, [b'{' | b'[', ..]) => Syntax::Json,
            (Self::Markup, [b'<', ..]) => Syntax::Xml,
            (Self::Markup, _) => Syntax::Hstore,
            (_, [b'<', ..]) if !xml::is_html(text) => Syntax::Xml,
            (_, [b'a' | b'O' | b's', b':', b'0'..=b'9', ..]) => Syntax::Php,
            (_, [b'-', b'-', b'-', b'\n' | b'\r' | b' ', ..]) => Syntax::Yaml,
            _ => Syntax::Plain,
        };
        [syntax].into_iter().chain((self == Self::Any).then_some(Syntax::Plain)).find(|syntax| {
            events.clear();
            syntax.read(text, events).is_some()
        })
    }
}

impl Syntax {
    fn read<'a>(self, text: &'a str, events: &mut Vec<Event<'a>>) -> Option<()> {
        match self {
            Self::Json => json::read(text, events),
            Self::Php => php::read(text, events),
            Self::Xml => xml::read(text, events),
            Self::Hstore => hstore::read(text, events),
            Self::Yaml => yaml::read(text, events),
            Self::Plain => {
                let text = crate::text::unpadded(text);
                events.push(Event::Scalar(Token { range: 0..text.len(), text: text.into(), form: Form::String }));
                Some(())
            }
        }
    }

    /// Whether a whole object or array can become NULL.
    pub fn nulls_containers(self) -> bool {
        matches!(self, Self::Json | Self::Php)
    }

    /// Appends a masked scalar or name, which is `None` if it has become NULL.
    pub fn write(self, form: Form, masked: Option<&str>, text: &mut String) {
        match self {
            Self::Json | Self::Yaml => json::write(form, masked, text),
            Self::Php => php::write(form, masked, text),
            Self::Xml => text.push_str(&quick_xml::escape::escape(masked.unwrap_or_default())),
            Self::Hstore => hstore::write(masked, text),
            Self::Plain => text.push_str(masked.unwrap_or_default()),
        }
    }
}
