//! The output of PHP's `serialize`. Each string is preceded by its length in bytes.

use std::fmt::Write;

use super::{Event, Form, Token, json};

/// Parses the number at the start of `text`, and returns it with the text after its colon.
fn count(text: &str) -> Option<(usize, &str)> {
    let (digits, rest) = text.split_at(text.bytes().take_while(u8::is_ascii_digit).count());
    Some((digits.parse().ok()?, rest.strip_prefix(':')?))
}

/// Parses a string such as `3:"abc"`, and returns its content with the remaining text.
fn string(text: &str) -> Option<(&str, &str)> {
    let (len, rest) = count(text)?;
    let (inside, rest) = rest.strip_prefix('"')?.split_at_checked(len)?;
    Some((inside, rest.strip_prefix('"')?))
}

pub fn read<'a>(text: &'a str, events: &mut Vec<Event<'a>>) -> Option<()> {
    let mut rest = text;
    // The number of keys and values that remain in each open array.
    let mut open = vec![1usize];
    loop {
        let start = text.len() - rest.len();
        let remaining = open.last_mut()?;
        if *remaining == 0 {
            open.pop();
            if open.is_empty() {
                return rest.trim().is_empty().then_some(());
            }
            rest = rest.strip_prefix('}')?;
            events.push(Event::End(start + 1));
            continue;
        }
        let is_key = remaining.is_multiple_of(2);
        *remaining -= 1;
        let (tag, body) = rest.split_at_checked(2)?;
        let (inside, form);
        (inside, form, rest) = match tag {
            "a:" | "O:" if !is_key => {
                let (members, body) = count(if tag == "O:" { string(body)?.1.strip_prefix(':')? } else { body })?;
                rest = body.strip_prefix('{')?;
                events.push(if rest.starts_with("i:") { Event::Array(start) } else { Event::Object(start) });
                open.push(members.checked_mul(2)?);
                continue;
            }
            "s:" => {
                string(body).and_then(|(inside, after)| Some((inside, Some(Form::String), after.strip_prefix(';')?)))?
            }
            "N;" => ("", None, body),
            "i:" | "d:" | "b:" | "r:" | "R:" => {
                let (inside, after) = body.split_once(';').filter(|(number, _)| number.parse::<f64>().is_ok())?;
                let form = if tag == "b:" { Form::Boolean } else { Form::Number };
                (inside, (!tag.starts_with(['r', 'R'])).then_some(form), after)
            }
            _ => return None,
        };
        let token = |inside: &'a str, form| Token { range: start..text.len() - rest.len(), text: inside.into(), form };
        events.extend(match form {
            // The name of a private property is prefixed with its class name between two NUL bytes.
            Some(Form::String) if is_key && inside.starts_with('\0') => {
                Some(Event::Name(token(inside.rsplit('\0').next()?, Form::Fixed)))
            }
            Some(Form::String) if is_key => Some(Event::Name(token(inside, Form::String))),
            _ if is_key => None,
            Some(form) => Some(Event::Scalar(token(inside, form))),
            None => Some(Event::Null),
        });
    }
}

pub fn write(form: Form, masked: Option<&str>, text: &mut String) {
    let _ = match (form, masked) {
        (_, None) => write!(text, "N;"),
        (Form::Boolean, Some(flag @ ("0" | "1"))) => write!(text, "b:{flag};"),
        (Form::Number, Some(number)) if number.parse::<i64>().is_ok() => write!(text, "i:{number};"),
        (Form::Number, Some(number)) if json::is_bare(number) => write!(text, "d:{number};"),
        (_, Some(string)) => write!(text, "s:{}:\"{string}\";", string.len()),
    };
}
