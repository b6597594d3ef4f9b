//! Masks the scalars and keys of documents in place. Everything else is preserved byte for byte.

use std::borrow::Cow;
use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use arrow::array::{Array, ArrayRef, AsArray, BooleanArray, StringArray, StringBuilder};
use arrow::compute::kernels::zip::zip;
use arrow::compute::{not, nullif};
use arrow::datatypes::DataType;

use super::path::Step;
use super::siblings::siblings;
use super::syntax::{AcceptedSyntax, Form, Syntax, Token};
use super::tree::{Tree, Visit, Visitor};
use super::unlisted_paths::{UnlistedPathCheck, refuse};
use super::{PathRules, PathValues, refused};
use crate::number::is_plain_number;
use crate::policy::{Kernel, Masked, Setup};
use crate::splice::{Splicer, filled_rows};
use crate::text::exact_text;
use crate::{ColumnSpec, Kind, Mask, MaskError, Rule, RuleError};

/// The index of the `format_preserving` mask. It is used for values that their path's policy does not accept, and for
/// text that is not a valid document.
const FALLBACK_MASK: usize = 0;

/// The indexes of a rule's masks for text and for numbers. `None` for `keep`.
type Masks = Option<(usize, usize)>;

pub(crate) struct DocumentKernel {
    accepted_syntax: AcceptedSyntax,
    paths: PathRules,
    masks_of_path: Vec<Masks>,
    /// The members that the `by` options of the rules name.
    by_members: BTreeSet<String>,
    keys: PathRules,
    masks_of_key: Vec<Masks>,
    masks: Vec<Mask>,
    /// No pattern distinguishes between the array elements from this index on.
    last_index: usize,
    watch: Option<UnlistedPathCheck>,
    max_chars: Option<usize>,
}

/// Returns the slot for scalars of this form. All scalars are passed as text.
fn slot_of(form: Form) -> ColumnSpec {
    match form {
        Form::Number => ColumnSpec::new(Kind::Decimal, DataType::Utf8),
        Form::Boolean => ColumnSpec::new(Kind::Boolean, DataType::Utf8),
        Form::String | Form::Fixed => ColumnSpec::text(),
    }
}

impl DocumentKernel {
    pub fn new(setup: &Setup) -> Result<Self, RuleError> {
        let paths = PathRules::of(setup.rule, "paths")?;
        let keys = PathRules::of(setup.rule, "keys")?;
        let mut masks = vec![setup.inner("format_preserving", &ColumnSpec::text())?];
        let mut masks_of = |paths: &PathRules| {
            let masks_of_rule = |(pattern, rule): &(_, Rule)| {
                let mut add = |form| {
                    masks.push(setup.part(rule, &slot_of(form))?);
                    Ok::<_, RuleError>(masks.len() - 1)
                };
                match (add(Form::String), add(Form::Number)) {
                    _ if rule.is_keep() => Ok(None),
                    (Ok(text), number) => Ok(Some((text, number.unwrap_or(text)))),
                    (Err(_), Ok(number)) => Ok(Some((FALLBACK_MASK, number))),
                    (Err(refusal), _) => Err(refused(pattern, refusal)),
                }
            };
            paths.0.iter().map(masks_of_rule).collect::<Result<Vec<_>, _>>()
        };
        let masks_of_path = masks_of(&paths)?;
        let masks_of_key = masks_of(&keys)?;
        if let Some((pattern, _)) = keys.0.iter().find(|(_, rule)| rule.makes_nulls()) {
            return Err(refused(pattern, RuleError::new("a key cannot be NULL", "use `format_preserving`")));
        }
        let steps = paths.0.iter().chain(&keys.0).flat_map(|(pattern, _)| &pattern.steps);
        let indexes = steps.map(|step| if let Step::Index(index) = step { index.saturating_add(1) } else { 0 });
        Ok(Self {
            accepted_syntax: AcceptedSyntax::of(Some(setup.rule), setup.column_spec.kind),
            last_index: indexes.max().unwrap_or(0),
            by_members: masks.iter().filter_map(|mask| mask.rule().text("by")).map(String::from).collect(),
            paths,
            masks_of_path,
            keys,
            masks_of_key,
            masks,
            watch: UnlistedPathCheck::new(setup),
            max_chars: setup.column_spec.max_chars,
        })
    }

    fn scan<'a>(&'a self, values: &'a StringArray, keys: Option<&'a StringArray>, keeps_length: bool) -> Scan<'a> {
        let mut tree = Tree::new(self.last_index);
        let mut events = Vec::new();
        let mut scanner = Scanner {
            kernel: self,
            row: 0,
            syntax: Syntax::Plain,
            keeps_length,
            nodes: Vec::new(),
            names: StringBuilder::with_capacity(0, 0),
            named_nodes: Vec::new(),
            siblings: HashMap::new(),
            splicer: Splicer::new(&self.masks),
        };
        let mut invalid = Vec::new();
        for (row, text) in filled_rows(values) {
            let Some(syntax) = self.accepted_syntax.read(text, &mut events) else {
                // An XML column accepts text that has no markup, so the masked text is written as escaped XML.
                let syntax = if self.accepted_syntax == AcceptedSyntax::Markup { Syntax::Xml } else { Syntax::Plain };
                scanner.splicer.add(row, 0..text.len(), FALLBACK_MASK, text, (syntax, Form::String));
                invalid.push(row as u32);
                continue;
            };
            scanner.row = row;
            scanner.syntax = syntax;
            scanner.siblings = self.by_members.iter().map(|name| (name.as_str(), siblings(&events, name))).collect();
            let root = root(&mut tree, keys, row);
            tree.walk(root, &mut events, &mut scanner);
        }
        Scan { tree, scanner, invalid }
    }
}

/// The keys of a key-value table. Some applications store them as bytes.
fn key_texts(keys: &ArrayRef) -> Result<StringArray, MaskError> {
    match ColumnSpec::of(keys.data_type()).kind {
        Kind::Bytes => exact_text(&crate::text::decode(arrow::compute::cast(keys, &DataType::Binary)?.as_binary())),
        _ => exact_text(keys),
    }
}

/// Returns the root node for a row's value. In a key-value table, this is the node of the row's key.
fn root<'a>(tree: &mut Tree<'a>, keys: Option<&'a StringArray>, row: usize) -> usize {
    keys.filter(|keys| keys.is_valid(row)).map_or(0, |keys| tree.member(0, keys.value(row).trim_end().into()))
}

/// The scalars at one path.
struct Scalars {
    texts: StringBuilder,
    /// The minimum of the scalars' forms, which is `String` if any of them is a string.
    form: Option<Form>,
}

impl Scalars {
    fn new() -> Self {
        Self { texts: StringBuilder::with_capacity(0, 0), form: None }
    }

    fn add(&mut self, token: &Token) {
        self.texts.append_value(&token.text);
        self.form = Some(self.form.map_or(token.form, |form| form.min(token.form)));
    }

    fn finish(&mut self) -> Option<(ColumnSpec, ArrayRef)> {
        Some((slot_of(self.form?), Arc::new(self.texts.finish())))
    }
}

/// The rules that apply to a node, and the scalars collected for checking if it has no rule.
struct NodeRules {
    rule: Option<usize>,
    key_rule: Option<usize>,
    is_key_recorded: bool,
    unlisted: Scalars,
}

struct Scanner<'a> {
    kernel: &'a DocumentKernel,
    row: usize,
    syntax: Syntax,
    /// Whether every piece is masked with `format_preserving`, because the usual masks made the value too long.
    keeps_length: bool,
    nodes: Vec<NodeRules>,
    /// Each unmasked key, listed once. `named_nodes` has the node of each.
    names: StringBuilder,
    named_nodes: Vec<usize>,
    /// The [`siblings`] of the current document, for each of [`DocumentKernel::by_members`].
    siblings: HashMap<&'a str, HashMap<usize, Cow<'a, str>>>,
    splicer: Splicer<'a, (Syntax, Form)>,
}

struct Scan<'a> {
    tree: Tree<'a>,
    scanner: Scanner<'a>,
    invalid: Vec<u32>,
}

impl Scanner<'_> {
    fn rules_for(&mut self, tree: &Tree, node: usize) -> &mut NodeRules {
        for new in &tree.nodes[self.nodes.len()..] {
            let rule = self.kernel.paths.covering_rule(&new.path);
            let key_rule = self.kernel.keys.exact_rule(&new.path);
            self.nodes.push(NodeRules { rule, key_rule, is_key_recorded: false, unlisted: Scalars::new() });
        }
        &mut self.nodes[node]
    }

    fn policy(&self, rule: usize) -> &'static str {
        self.kernel.paths.0[rule].1.policy().name
    }

    fn replace(&mut self, token: Token, mask: usize) {
        let mask = if self.keeps_length && token.form != Form::Boolean { FALLBACK_MASK } else { mask };
        if !self.siblings.is_empty()
            && let Some(by) = self.kernel.masks[mask].rule().text("by")
        {
            self.splicer.add_input(mask, self.siblings[by].get(&token.range.start).map(|text| &**text));
        }
        self.splicer.add(self.row, token.range, mask, &token.text, (self.syntax, token.form));
    }

    fn name(&mut self, token: Token, node: usize) {
        let NodeRules { rule, key_rule, is_key_recorded, .. } = &mut self.nodes[node];
        let is_kept = rule.is_some_and(|rule| self.kernel.masks_of_path[rule].is_none());
        match key_rule.filter(|_| token.form != Form::Fixed).map(|rule| self.kernel.masks_of_key[rule]) {
            Some(Some((mask, _))) => self.replace(token, mask),
            None if !is_kept && !std::mem::replace(is_key_recorded, true) => {
                self.names.append_value(token.text);
                self.named_nodes.push(node);
            }
            _ => {}
        }
    }

    fn scalar(&mut self, token: Token, node: usize, is_too_deep: bool) {
        let Some(rule) = self.nodes[node].rule else {
            match is_too_deep && token.form != Form::Boolean {
                true => self.replace(token, FALLBACK_MASK),
                false if self.kernel.watch.is_some() => self.nodes[node].unlisted.add(&token),
                false => {}
            }
            return;
        };
        let Some((text_mask, number_mask)) = self.kernel.masks_of_path[rule] else { return };
        let is_number = (text_mask == FALLBACK_MASK || token.form == Form::Number) && is_plain_number(&token.text);
        if token.form != Form::Boolean || ["set_null", "constant", "lookup"].contains(&self.policy(rule)) {
            self.replace(token, if is_number { number_mask } else { text_mask });
        }
    }
}

impl<'a> Visitor<'a> for Scanner<'a> {
    fn skips(&mut self, tree: &Tree<'a>, node: usize) -> bool {
        let rule = self.rules_for(tree, node).rule;
        self.syntax.nulls_containers() && rule.is_some_and(|rule| self.policy(rule) == "set_null")
    }

    fn visit(&mut self, tree: &Tree<'a>, visit: Visit<'a>) {
        self.rules_for(tree, 0);
        match visit {
            Visit::Name(token, node) => self.name(token, node),
            Visit::Scalar { token, node, is_too_deep } => self.scalar(token, node, is_too_deep),
            Visit::Skipped(range, node) => {
                let mask = self.nodes[node].rule.and_then(|rule| self.kernel.masks_of_path[rule]);
                self.splicer.add(
                    self.row,
                    range,
                    mask.map_or(FALLBACK_MASK, |mask| mask.0),
                    "null",
                    (self.syntax, Form::Number),
                );
            }
        }
    }
}

impl Scan<'_> {
    fn check(&mut self, watch: &UnlistedPathCheck) -> Result<(), MaskError> {
        let Scanner { nodes, names, named_nodes, .. } = &mut self.scanner;
        let parent =
            |name: usize| self.tree.nodes[named_nodes[name]].path.split_last().map_or(&[][..], |(_, path)| path);
        let mut unlisted: Vec<_> =
            watch.check_keys(&(Arc::new(names.finish()) as ArrayRef), parent).into_iter().collect();
        for (node_rules, node) in nodes.iter_mut().zip(&self.tree.nodes) {
            unlisted.extend(
                node_rules
                    .unlisted
                    .finish()
                    .and_then(|(column_spec, values)| watch.check_values(&node.path, &column_spec, &values)),
            );
        }
        refuse(unlisted)
    }

    fn finish(self, values: &StringArray, max_chars: Option<usize>) -> Result<ArrayRef, MaskError> {
        self.scanner.splicer.finish(values, max_chars, |&(syntax, form), masked, text| syntax.write(form, masked, text))
    }
}

impl Kernel for DocumentKernel {
    /// In a key-value table, `row` holds the key column.
    fn mask(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Masked, MaskError> {
        let values = values.as_string::<i32>();
        let keys = row.first().map(key_texts).transpose()?;
        let mut scan = self.scan(values, keys.as_ref(), false);
        self.watch.iter().try_for_each(|watch| scan.check(watch))?;
        let invalid = std::mem::take(&mut scan.invalid);
        let masked = scan.finish(values, None)?;
        let Some(max) = self.max_chars else { return Ok(Masked { values: masked, invalid }) };
        // A truncated document could not be parsed, so documents that grew too long are masked again at their original
        // length.
        let is_long =
            BooleanArray::from_unary(masked.as_string::<i32>(), |text| text.len() > max && text.chars().count() > max);
        if is_long.true_count() == 0 {
            return Ok(Masked { values: masked, invalid });
        }
        let long = nullif(values, &not(&is_long)?)?;
        let fitted = self.scan(long.as_string(), keys.as_ref(), true).finish(long.as_string(), Some(max))?;
        Ok(Masked { values: zip(&is_long, &fitted, &masked)?, invalid })
    }

    fn unlisted_path_check(&self) -> Option<&UnlistedPathCheck> {
        self.watch.as_ref()
    }

    fn parts(&self, values: &ArrayRef, row: &[ArrayRef]) -> Result<Vec<(&Rule, ArrayRef)>, MaskError> {
        let keys = row.first().map(key_texts).transpose()?;
        let columns = self.scan(values.as_string(), keys.as_ref(), false).scanner.splicer.into_columns();
        Ok(self.masks.iter().zip(columns).map(|(mask, column)| (mask.rule(), Arc::new(column) as ArrayRef)).collect())
    }
}

struct Collector(Vec<Scalars>);

impl<'a> Visitor<'a> for Collector {
    fn visit(&mut self, tree: &Tree<'a>, visit: Visit<'a>) {
        self.0.resize_with(tree.nodes.len(), Scalars::new);
        if let Visit::Scalar { token, node, .. } = visit {
            self.0[node].add(&token);
        }
    }
}

/// Returns every path in the documents with its scalars, and the syntax of each value that is not empty.
pub fn leaves(
    values: &StringArray,
    keys: Option<&StringArray>,
    accepted_syntax: AcceptedSyntax,
) -> (Vec<PathValues>, Vec<Option<Syntax>>) {
    let mut tree = Tree::new(0);
    let mut events = Vec::new();
    let mut collector = Collector(Vec::new());
    let mut syntaxes = Vec::new();
    for (row, text) in filled_rows(values) {
        let syntax = accepted_syntax.read(text, &mut events);
        let root = root(&mut tree, keys, row);
        if syntax.is_some() {
            tree.walk(root, &mut events, &mut collector);
        }
        syntaxes.push(syntax);
    }
    collector.0.resize_with(tree.nodes.len(), Scalars::new);
    let nodes = tree.nodes.into_iter().zip(collector.0);
    (
        nodes
            .map(|(node, mut scalars)| PathValues { path: node.path, count: node.count, scalars: scalars.finish() })
            .collect(),
        syntaxes,
    )
}
