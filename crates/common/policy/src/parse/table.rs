//! Typed access to TOML that remembers lines, and notices keys that nobody asked for.

use std::ops::Range;
use std::str::FromStr;

use toml::Spanned;
use toml::de::{DeTable, DeValue};

use super::ParseContext;
use super::error::{Document, PolicyError};
use crate::{Sourced, ValueError};

pub type Parsed<T> = Result<T, PolicyError>;

/// One value, and the key that it stands under.
#[derive(Clone, Copy)]
pub struct Value<'a> {
    pub key: &'a str,
    value: &'a Spanned<DeValue<'a>>,
    document: &'a Document<'a>,
}

impl<'a> Value<'a> {
    pub fn error(&self, message: impl ToString) -> PolicyError {
        self.document.error(self.value.span(), message)
    }

    pub fn context(&self) -> &'a ParseContext {
        self.document.context
    }

    fn wrong_type(&self, wanted: &str) -> PolicyError {
        self.error(format!(
            "`{}` takes {wanted}, not this {}",
            self.key,
            self.value.get_ref().type_str()
        ))
    }

    pub fn sourced<T>(&self, value: T) -> Sourced<T> {
        self.document.source(&self.value.span()).gives(value)
    }

    pub fn text(&self) -> Parsed<&'a str> {
        match self
            .value
            .get_ref()
            .as_str()
            .ok_or_else(|| self.wrong_type("a string in quotes"))?
        {
            text if text.contains('\u{fffd}') => {
                Err(self.error("this is not UTF-8; save the file as UTF-8"))
            }
            text if text.contains('\0') => Err(self.error("this holds a NUL character")),
            text => Ok(text),
        }
    }

    /// A string or a number, through `parse`, whose error is shown on this line.
    pub fn parsed<T>(
        &self,
        parse: impl FnOnce(&str) -> Result<T, ValueError>,
    ) -> Parsed<Sourced<T>> {
        let parsed = match self.value.get_ref() {
            DeValue::Integer(number) if number.radix() == 10 => parse(number.as_str()),
            DeValue::Float(number) => parse(number.as_str()),
            _ => parse(self.text()?),
        };
        parsed
            .map(|value| self.sourced(value))
            .map_err(|message| self.error(message))
    }

    pub fn number<T: FromStr + Default + PartialEq>(&self) -> Parsed<Sourced<T>> {
        let positive = |text: &str| {
            text.trim()
                .parse()
                .ok()
                .filter(|number| *number != T::default())
        };
        self.parsed(|text| {
            positive(text)
                .ok_or(format!("{text} is not a number that `{}` can take", self.key).into())
        })
    }

    pub fn boolean(&self) -> Parsed<Sourced<bool>> {
        let value = self
            .value
            .get_ref()
            .as_bool()
            .ok_or_else(|| self.wrong_type("true or false"))?;
        Ok(self.sourced(value))
    }

    pub fn choice<T: Copy>(&self, choices: &[(&str, T)]) -> Parsed<Sourced<T>> {
        let names: Vec<&str> = choices.iter().map(|(name, _)| *name).collect();
        self.parsed(|text| {
            let chosen = choices
                .iter()
                .find(|(name, _)| name.eq_ignore_ascii_case(text.trim()));
            chosen
                .map(|(_, value)| *value)
                .ok_or(format!("`{}` is one of {names:?}", self.key).into())
        })
    }

    /// Each item of a list. A lone item is evidently a list of one.
    pub fn each<T>(&self, read: impl Fn(Value<'a>) -> Parsed<T>) -> Parsed<Vec<T>> {
        match self.value.get_ref().as_array() {
            Some(items) => items
                .iter()
                .map(|value| read(Value { value, ..*self }))
                .collect(),
            None => Ok(vec![read(*self)?]),
        }
    }

    /// The same value as JSON.
    pub fn to_json(self) -> Parsed<serde_json::Value> {
        match self.value.get_ref() {
            DeValue::Boolean(flag) => Ok((*flag).into()),
            DeValue::Integer(_) | DeValue::Float(_) => Ok(self
                .parsed(|text| {
                    text.parse()
                        .map_err(|_| format!("{text} is not a JSON number").into())
                })?
                .value),
            DeValue::Array(_) => Ok(self.each(Value::to_json)?.into()),
            DeValue::Table(_) => self
                .table()?
                .entries()
                .map(|field| Ok((field.key, field.to_json()?)))
                .collect(),
            _ => Ok(self.text()?.into()),
        }
    }

    pub fn is_list(&self) -> bool {
        self.value.get_ref().is_array()
    }

    pub fn table(&self) -> Parsed<Table<'a>> {
        let table = self
            .value
            .get_ref()
            .as_table()
            .ok_or_else(|| self.wrong_type("a table"))?;
        Ok(Table {
            table,
            span: self.value.span(),
            document: self.document,
        })
    }
}

#[derive(Clone)]
pub struct Table<'a> {
    table: &'a DeTable<'a>,
    span: Range<usize>,
    document: &'a Document<'a>,
}

impl<'a> Table<'a> {
    pub fn root(table: &'a DeTable<'a>, document: &'a Document<'a>) -> Self {
        Self {
            table,
            span: 0..0,
            document,
        }
    }

    /// Refuses any key but `known`, and names the nearest of those.
    pub fn with_keys(self, known: &[&str]) -> Parsed<Self> {
        let unknown = self
            .table
            .keys()
            .filter(|key| !known.contains(&key.get_ref().as_ref()));
        let Some(key) = unknown.min_by_key(|key| key.span().start) else {
            return Ok(self);
        };
        let name = key.get_ref();
        let nearest = nearest(name, known.iter().copied()).unwrap_or_default();
        Err(self.document.error(
            key.span(),
            format!("unknown key `{name}`; the nearest known key is `{nearest}`"),
        ))
    }

    pub fn entries(&self) -> impl Iterator<Item = Value<'a>> {
        self.table.iter().map(|(key, value)| Value {
            key: key.get_ref(),
            value,
            document: self.document,
        })
    }

    pub fn get(&self, key: &str) -> Option<Value<'a>> {
        self.entries().find(|value| value.key == key)
    }

    pub fn required(&self, key: &str, example: &str) -> Parsed<Value<'a>> {
        let missing = || format!("`{key}` is missing; add a line like: {key} = {example}");
        self.get(key)
            .ok_or_else(|| self.document.error(self.span.clone(), missing()))
    }

    pub fn optional<T>(
        &self,
        key: &str,
        read: impl FnOnce(&Value<'a>) -> Parsed<T>,
    ) -> Parsed<Option<T>> {
        self.get(key).as_ref().map(read).transpose()
    }

    pub fn list<T>(&self, key: &str, read: impl Fn(Value<'a>) -> Parsed<T>) -> Parsed<Vec<T>> {
        Ok(self
            .optional(key, |value| value.each(read))?
            .unwrap_or_default())
    }

    /// The entries of the table `key`, whose keys the user chooses.
    pub fn named(&self, key: &str) -> Parsed<Vec<Value<'a>>> {
        Ok(self
            .optional(key, Value::table)?
            .iter()
            .flat_map(Table::entries)
            .collect())
    }
}

/// The one of `known` that is most like `name`.
pub fn nearest<'a>(name: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let name: String = name.to_lowercase().chars().take(64).collect();
    let likeness = |known: &str| strsim::jaro_winkler(&name, known);
    known.max_by(|left, right| likeness(left).total_cmp(&likeness(right)))
}
