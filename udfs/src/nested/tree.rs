//! The tree of the paths in a batch of documents, and a traversal that assigns a path to each key and scalar.

use std::borrow::Cow;
use std::collections::HashMap;
use std::ops::Range;

use super::path::Step;
use super::siblings::pair_keys;
use super::syntax::{Event, Token};

/// Values nested deeper than this share their ancestor's path. Real documents reach about a tenth of this depth.
const MAX_DEPTH: usize = 128;

#[derive(Default)]
pub struct Node<'a> {
    pub path: Vec<Step>,
    /// How often the node's key occurred.
    pub count: usize,
    members: HashMap<Cow<'a, str>, usize>,
    elements: HashMap<usize, usize>,
}

/// An item in a document, with the index of its node.
pub enum Visit<'a> {
    Name(Token<'a>, usize),
    Scalar {
        token: Token<'a>,
        node: usize,
        is_too_deep: bool,
    },
    /// An object or an array that was skipped whole.
    Skipped(Range<usize>, usize),
}

pub trait Visitor<'a> {
    /// Whether to skip the object or array at this node.
    fn skips(&mut self, _tree: &Tree<'a>, _node: usize) -> bool {
        false
    }

    fn visit(&mut self, tree: &Tree<'a>, visit: Visit<'a>);
}

pub struct Tree<'a> {
    /// The first node is the root, which stands for the whole value.
    pub nodes: Vec<Node<'a>>,
    /// Elements from this index on share a node.
    last_index: usize,
    /// The open objects and arrays, with the next index of each array.
    open: Vec<(usize, Option<usize>)>,
}

impl<'a> Tree<'a> {
    pub fn new(last_index: usize) -> Self {
        Self { nodes: vec![Node::default()], last_index, open: Vec::new() }
    }

    fn add(&mut self, parent: usize, step: Step) -> usize {
        self.nodes.push(Node { path: [self.nodes[parent].path.as_slice(), &[step]].concat(), ..Node::default() });
        self.nodes.len() - 1
    }

    pub fn member(&mut self, parent: usize, name: Cow<'a, str>) -> usize {
        let node = match self.nodes[parent].members.get(&name) {
            Some(&node) => node,
            None if self.open.len() > MAX_DEPTH => parent,
            None => {
                let node = self.add(parent, Step::Name(name.to_string()));
                *self.nodes[parent].members.entry(name).or_insert(node)
            }
        };
        self.nodes[node].count += 1;
        node
    }

    /// Returns the node of a value that has no key: the next element of an array, or the text of an XML element.
    fn unnamed(&mut self, root: usize) -> usize {
        let Some((parent, Some(next))) = self.open.last_mut() else {
            return self.open.last().map_or(root, |open| open.0);
        };
        let parent = *parent;
        let index = self.last_index.min(*next);
        *next += 1;
        match self.nodes[parent].elements.get(&index) {
            Some(&node) => node,
            None if self.open.len() > MAX_DEPTH => parent,
            None => {
                let node = self.add(parent, Step::Index(index));
                *self.nodes[parent].elements.entry(index).or_insert(node)
            }
        }
    }

    /// Walks one document, starting at the node `root`.
    pub fn walk(&mut self, root: usize, events: &mut Vec<Event<'a>>, visitor: &mut impl Visitor<'a>) {
        let mut pair_keys = pair_keys(events);
        let mut events = events.drain(..);
        let mut named = None;
        self.open.clear();
        while let Some(event) = events.next() {
            match event {
                Event::Name(token) => {
                    let node = self.member(self.open.last().map_or(root, |open| open.0), token.text.clone());
                    let key = (!pair_keys.is_empty()).then(|| pair_keys.remove(&token.range.start)).flatten();
                    named = Some(key.map_or(node, |key| self.member(node, key)));
                    visitor.visit(self, Visit::Name(token, node));
                }
                Event::End(_) => drop(self.open.pop()),
                value => {
                    let node = named.take().unwrap_or_else(|| self.unnamed(root));
                    match value {
                        Event::Object(start) | Event::Array(start) if visitor.skips(self, node) => {
                            visitor.visit(self, Visit::Skipped(start..skip(&mut events), node))
                        }
                        Event::Object(_) => self.open.push((node, None)),
                        Event::Array(_) => self.open.push((node, Some(0))),
                        Event::Scalar(token) => {
                            visitor.visit(self, Visit::Scalar { token, node, is_too_deep: self.open.len() > MAX_DEPTH })
                        }
                        _ => {}
                    }
                }
            }
        }
    }
}

/// Consumes the rest of an object or array, and returns its end offset.
fn skip<'a>(events: impl Iterator<Item = Event<'a>>) -> usize {
    let mut depth = 1;
    for event in events {
        match event {
            Event::Object(_) | Event::Array(_) => depth += 1,
            Event::End(end) if depth == 1 => return end,
            Event::End(_) => depth -= 1,
            _ => {}
        }
    }
    0
}
