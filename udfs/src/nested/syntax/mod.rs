//! Document syntaxes. Each is parsed into the same stream of events, which give the position of every key and scalar.

mod hstore;
mod json;
mod php;
mod xml;
mod yaml;

use std::borrow::Cow;
use std::ops::Range;

use crate::{Kind, Rule};

pub enum Event<'a> {
    /// `Object` and `Array` carry their start offset.
    Object(usize),
    Array(usize),
    /// The end offset of an object or array.
    End(usize),
    /// The key of the next value.
    Name(Token<'a>),
    Scalar(Token<'a>),
    Null,
}

pub struct Token<'a> {
    /// The source range that masking replaces, including quotes and other delimiters.
    pub range: Range<usize>,
    pub text: Cow<'a, str>,
    pub form: Form,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    String,
    Number,
    Boolean,
    /// A name that cannot be replaced, such as the name of an XML element.
    Fixed,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Syntax {
    Json,
    Php,
    Xml,
    Hstore,
    Yaml,
    /// The text is not a document, and is treated as one scalar.
    Plain,
}

/// The syntaxes that are tried when parsing a column's values.
#[derive(Clone, Copy, PartialEq)]
pub enum AcceptedSyntax {
    Json,
    /// A column of XML or `hstore`.
    Markup,
    /// Any syntax is detected, with plain text as the fallback.
    Any,
}

impl AcceptedSyntax {
    pub fn of(rule: Option<&Rule>, kind: Kind) -> Self {
        match kind {
            Kind::Markup => Self::Markup,
            Kind::Text if rule.is_none_or(|rule| rule.text("syntax") == Some("any")) => Self::Any,
            _ => Self::Json,
        }
    }

    /// Parses a value into `events`. Returns `None` if the value is not valid in any accepted syntax.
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
