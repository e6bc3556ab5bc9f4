//! Writes a value as JSON or as a cell, straight from its encoding. Building a [`Value`] first would take most of
//! the time of a job that has many results.

use cloister_lua::wire;
use cloister_records::OutputCell;
use serde::{Serialize, Serializer, ser::Error};

use crate::Value;

/// The bytes of exactly one value. It serialises as the decoded value would.
#[derive(Clone, Copy)]
pub struct Encoded<'a>(pub &'a [u8]);

impl<'a> Encoded<'a> {
    #[inline]
    pub fn text(self) -> Option<&'a [u8]> {
        wire::take_bytes(&mut self.0.strip_prefix(&[wire::STRING])?)
    }

    /// Lists the fields, if it is a table whose keys are all UTF-8 text.
    pub fn fields(self, fields: &mut Vec<(&'a str, Self)>) -> Option<()> {
        let (0, pairs @ 1.., mut rest) = self.table()? else { return None };
        for _ in 0..pairs {
            rest = rest.strip_prefix(&[wire::STRING])?;
            let name = str::from_utf8(wire::take_bytes(&mut rest)?).ok()?;
            fields.push((name, Self(wire::take_value(&mut rest)?)));
        }
        Some(())
    }

    /// The same table with text for all its keys, unless it is a list or no table.
    pub fn with_named_fields(self) -> Option<Vec<u8>> {
        let value = self
            .0
            .first()
            .filter(|tag| **tag >= wire::TABLE)
            .and_then(|_| Value::decode(self.0))?;
        let table = value.as_table().filter(|table| table.array_length().is_none())?;
        Some(
            Value::Table(
                table.iter().map(|(name, field)| (name.to_string(), field.clone())).collect(),
            )
            .encode(),
        )
    }

    /// `spare` holds any text that has to be made for the cell.
    #[inline]
    pub fn cell(self, spare: &'a mut String) -> OutputCell<'a> {
        let mut rest = self.0.get(1..).unwrap_or_default();
        match (self.0.first().copied().unwrap_or(wire::NIL), self.text()) {
            (_, Some(text)) => OutputCell::Text(str::from_utf8(text).unwrap_or_else(|_| {
                *spare = String::from_utf8_lossy(text).into();
                spare
            })),
            (wire::INT, _) => {
                wire::take_signed(&mut rest).map_or(OutputCell::Null, OutputCell::Int)
            }
            (wire::FLOAT, _) => {
                wire::take_float(&mut rest).map_or(OutputCell::Null, OutputCell::Float)
            }
            _ => {
                *spare = serde_json::to_string(&self).unwrap_or_default();
                match spare.as_str() {
                    "null" => OutputCell::Null,
                    truth @ ("true" | "false") => OutputCell::Bool(truth == "true"),
                    json => OutputCell::Json(json),
                }
            }
        }
    }

    fn table(self) -> Option<(u64, u64, &'a [u8])> {
        let (&(wire::TABLE | wire::ROW | wire::RECORD | wire::OBJECT), mut rest) =
            self.0.split_first()?
        else {
            return None;
        };
        Some((wire::take_number(&mut rest)?, wire::take_number(&mut rest)?, rest))
    }

    /// The items of a list that a script has made, if none is missing.
    fn items(self) -> Option<Vec<Self>> {
        let (items, 0, mut rest) = self.table().filter(|_| self.0[0] == wire::TABLE)? else {
            return None;
        };
        let item = |_| wire::take_value(&mut rest).filter(|item| *item != [wire::NIL]).map(Self);
        (0..items).map(item).collect()
    }
}

impl Serialize for Encoded<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        let mut fields = Vec::new();
        if let Some(text) = self.text() {
            to.serialize_str(&String::from_utf8_lossy(text))
        } else if let Some(n) =
            self.0.strip_prefix(&[wire::INT]).and_then(|mut n| wire::take_signed(&mut n))
        {
            to.serialize_i64(n)
        } else if self.fields(&mut fields).is_some() {
            fields.sort_unstable_by_key(|(name, _)| *name);
            to.collect_map(fields)
        } else if let Some(items) = self.items() {
            to.collect_seq(items)
        } else {
            Value::decode(self.0)
                .ok_or_else(|| Error::custom("a result is malformed"))?
                .serialize(to)
        }
    }
}
