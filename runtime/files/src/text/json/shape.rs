//! The first pass over JSON: every key there is, and what its values look like.

use anyhow::{Result, ensure};
use indexmap::IndexMap;
use serde_json::value::RawValue;

use super::super::evidence::Evidence;
use super::super::{MAX_COLUMNS, quote};
use super::rows::{MAX_DEPTH, Object, Value};
use crate::options::{InputOptions, Type};

pub(super) struct Context<'a> {
    pub options: &'a InputOptions,
    /// Every key so far, as `--type` names it: `user.id`.
    pub paths: Vec<String>,
    /// Names the file that is being read.
    pub suffix: String,
}

/// Most rows repeat one order of keys, which saves the hash.
pub(super) fn find<T>(members: &IndexMap<String, T>, key: &str, likely: usize) -> Option<usize> {
    members
        .get_index(likely)
        .filter(|(name, _)| *name == key)
        .map(|_| likely)
        .or_else(|| members.get_index_of(key))
}

/// The keys of an object, in the order of their first appearance.
#[derive(Default)]
pub(super) struct Keys {
    pub shapes: IndexMap<String, Shape>,
    pub objects: u64,
}

impl Keys {
    pub(super) fn see(
        &mut self,
        object: &Object<'_>,
        parent: &str,
        depth: usize,
        line: u64,
        cx: &mut Context<'_>,
    ) -> Result<()> {
        self.objects += 1;
        for (likely, (key, value)) in object.0.iter().enumerate() {
            let index = match find(&self.shapes, key, likely) {
                Some(index) => index,
                None => self.add(key, parent, line, cx)?,
            };
            let shape = &mut self.shapes[index];
            let is_new = std::mem::replace(&mut shape.last_object, self.objects) != self.objects;
            ensure!(is_new, "line {line} has the key {} twice", quote(&shape.path));
            shape.see(value, depth, line, cx)?;
        }
        Ok(())
    }

    fn add(&mut self, key: &str, parent: &str, line: u64, cx: &mut Context<'_>) -> Result<usize> {
        let path = if parent.is_empty() { key.to_owned() } else { format!("{parent}.{key}") };
        ensure!(
            cx.paths.len() < MAX_COLUMNS,
            "with {} on line {line} there are more than {MAX_COLUMNS} keys; --type NAME=text keeps an object as JSON",
            quote(&path)
        );
        self.shapes.insert(key.to_owned(), Shape::new(path.clone(), cx.options));
        cx.paths.push(path);
        Ok(self.shapes.len() - 1)
    }

    pub(super) fn evidence(&self) -> Vec<&Evidence> {
        self.shapes.values().flat_map(Shape::evidence).collect()
    }
}

/// What has been seen at one place of the rows.
pub(super) struct Shape {
    pub path: String,
    wanted: Option<Type>,
    pub scalars: Evidence,
    pub items: Option<Box<Shape>>,
    pub keys: Option<Keys>,
    /// The first line with a value of another structure than those before it.
    pub mixed_at: Option<u64>,
    last_object: u64,
}

impl Shape {
    fn new(path: String, options: &InputOptions) -> Self {
        let (wanted, scalars) = (options.type_of(&path), Evidence::new(&path, options));
        Self { path, wanted, scalars, items: None, keys: None, mixed_at: None, last_object: 0 }
    }

    fn see(&mut self, raw: &RawValue, depth: usize, line: u64, cx: &mut Context<'_>) -> Result<()> {
        if self.wanted == Some(Type::Text) || self.mixed_at.is_some() {
            return Ok(());
        }
        ensure!(
            depth < MAX_DEPTH,
            "line {line} is nested more than {MAX_DEPTH} deep; --type NAME=text keeps a value as JSON"
        );
        match Value::parse(raw, line, cx.options)? {
            Value::Null => {}
            Value::Literal(text) => self.scalars.see_cell(text, (line, &cx.suffix)),
            Value::String(text) => self.scalars.see_string(&text, (line, &cx.suffix)),
            Value::Array(items) => {
                let shape =
                    self.items.get_or_insert_with(|| Box::new(Self::new(self.path.clone(), cx.options)));
                items.into_iter().try_for_each(|item| shape.see(item, depth + 1, line, cx))?;
            }
            Value::Object(object) => {
                ensure!(
                    self.wanted.is_none(),
                    "line {line} has an object in {}, against its --type",
                    quote(&self.path)
                );
                self.keys.get_or_insert_default().see(&object, &self.path, depth + 1, line, cx)?;
            }
        }
        let structures = [!self.scalars.is_empty(), self.items.is_some(), self.keys.is_some()];
        if structures.into_iter().filter(|seen| *seen).count() > 1 {
            ensure!(
                self.wanted.is_none(),
                "line {line} mixes arrays and values in {}, against its --type",
                quote(&self.path)
            );
            self.mixed_at = Some(line);
        }
        Ok(())
    }

    fn evidence(&self) -> Vec<&Evidence> {
        match (&self.items, &self.keys) {
            (Some(items), _) => items.evidence(),
            (_, Some(keys)) => keys.evidence(),
            _ => vec![&self.scalars],
        }
    }
}
