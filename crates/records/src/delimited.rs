//! Reads the header and the typed rows of CSV and TSV.

use crate::column::Columns;
use crate::error::Excerpt;
use crate::input::{Input, Step, Wait};
use crate::layout::Layout;
use crate::number::short_integer;
use crate::row::{Slot, Values};
use crate::rule::{FileConventions, Rule};
use crate::sample::{ColumnSample, look_ahead};
use crate::shape::is_no_value;
use crate::shared::SharedTypes;
use crate::split::{Record, Span, trim};
use crate::totals::{Label, Totals};
use crate::{Column, ColumnType, Error, Options};

pub(crate) struct Delimited {
    options: Options,
    delimiter: u8,
    /// The header's cells as written, up to the last name.
    header: Vec<String>,
    rules: Vec<Rule>,
    conventions: FileConventions,
    /// What the first rows have shown, until the types are settled.
    samples: Vec<ColumnSample>,
    totals: Totals,
    /// The first column of text, where a total may be labelled if not in the row's first cell.
    label_column: usize,
    /// Some row among the first is labelled like a total, or has no label.
    may_have_totals: bool,
    has_noted_total: bool,
}

impl Delimited {
    /// Reads the header, and looks at the rows below it.
    pub fn sample(
        input: &mut Input,
        options: &Options,
        columns: &mut Columns,
        notices: &mut Vec<Error>,
    ) -> Result<Self, Error> {
        let Layout { delimiter, title_rows, doubt } = Layout::detect(input, options, notices)?;
        let mut record = Record::default();
        let mut title = None;
        for row in 0..=title_rows {
            if record.read(input, delimiter, Wait::Forever)? == Step::End {
                return Err(Error::format("the file is empty; a table needs a header line"));
            }
            if row < title_rows {
                title.get_or_insert_with(|| Excerpt(trim(input.taken())).to_string());
            }
        }
        if let Some(title) = title {
            let message = match title_rows {
                1 => format!("this is taken as the header, and the title {title} is skipped"),
                _ => format!(
                    "this is taken as the header, and {title_rows} rows from {title} on are skipped as a title"
                ),
            };
            notices.push(Error::format(message).at_line(record.line));
        }

        let mut header: Vec<_> = record.cells(input.taken()).map(str::to_owned).collect();
        header.truncate(header.iter().rposition(|name| !name.is_empty()).map_or(0, |at| at + 1));
        columns.add_header(&header, options).map_err(|error| error.at_line(record.line))?;
        // An option that names one of the columns confirms that the row is the header.
        let is_confirmed = options.types.iter().any(|(name, _)| columns.find(name).is_some());
        if let Some(doubt) = doubt.filter(|_| !is_confirmed) {
            return Err(doubt);
        }
        let rules: Vec<_> = columns.list.iter().map(|column| Rule::new(column, options)).collect();
        let mut table = Self {
            options: options.clone(),
            delimiter,
            totals: Totals::new(options.totals, header.len()),
            header,
            samples: rules.iter().map(ColumnSample::new).collect(),
            rules,
            conventions: FileConventions::new(delimiter),
            label_column: 0,
            may_have_totals: false,
            has_noted_total: false,
        };
        table.skip_dashes(input, notices)?;
        look_ahead(input, |input, wait| {
            let step = table.find(input, &mut record, wait)?;
            if step == Step::Found {
                table.add_to_samples(&record, input.taken());
            }
            Ok(step)
        })?;
        Ok(table)
    }

    /// Skips a row of dashes right below the header, which underlines it or says that the columns
    /// have no units. Read as data, it would count as a row whose values are all missing.
    fn skip_dashes(&self, input: &mut Input, notices: &mut Vec<Error>) -> Result<(), Error> {
        let (mut next, mut record) = (input.mark(), Record::default());
        if self.header.len() > 1
            && record.read(input, self.delimiter, Wait::Forever)? == Step::Found
            && record.cells(input.taken()).all(|cell| cell.bytes().all(|byte| byte == b'-'))
        {
            let notice = Error::format("this row holds only dashes, and is skipped");
            notices.push(notice.at_line(record.line));
            next = input.mark();
        }
        input.rewind(next);
        Ok(())
    }

    /// A total has no say in the types, since it may put its label among dates.
    fn add_to_samples(&mut self, record: &Record, source: &str) {
        let (place, label) = self.label(record, source);
        // The column of labels is not known yet, so any cell may be the label.
        self.may_have_totals = !self.totals.are_data()
            && (self.may_have_totals
                || is_no_value(trim(record.cell(source, 0)))
                || record.cells(source).any(|cell| Label::of(cell) != Label::Data));
        for (index, (sample, cell)) in self.samples.iter_mut().zip(record.cells(source)).enumerate()
        {
            if !label.names_a_total() || (label == Label::Mention && index != place) {
                sample.add(record.line, cell);
            }
        }
    }

    pub fn share(&self, file: &str, columns: &Columns, shared: &mut SharedTypes) {
        for (sample, column) in self.samples.iter().zip(&columns.list) {
            shared.column(column.name()).cells.merge(&sample.evidence, file);
        }
    }

    /// Types the columns, finds the faults of the first rows, and gives the notices.
    pub fn settle(
        &mut self,
        input: &mut Input,
        columns: &mut Columns,
        shared: &mut SharedTypes,
    ) -> Result<Vec<Error>, Error> {
        let (samples, mut notices) = (std::mem::take(&mut self.samples), Vec::new());
        // Learn the file's conventions from all columns before any column relies on them.
        for ((sample, column), rule) in samples.iter().zip(&mut columns.list).zip(&mut self.rules) {
            if !rule.forced {
                let all = shared.column(column.name());
                column.kind = all.settle(column.name(), input.name(), &self.options)?;
                rule.has_quantities = all.cells.shows_quantities();
                notices.extend(sample.evidence.notice(column.name(), column.kind));
            }
            sample.teach(column.kind, rule);
            self.conventions.learn(rule);
        }
        for ((sample, column), rule) in samples.iter().zip(&mut columns.list).zip(&mut self.rules) {
            for example in sample.examples() {
                rule.read(&example.cell, column, &mut self.conventions, &mut String::new())
                    .map_err(|error| error.at_line(example.line))?;
            }
        }
        let is_text = |column: &Column| column.kind == Some(ColumnType::Text);
        self.label_column = columns.list.iter().position(is_text).unwrap_or(0);
        if self.may_have_totals {
            let (mut record, mut values) = (Record::default(), Values::default());
            look_ahead(input, |input, wait| {
                self.next(input, &mut record, columns, &mut values, wait)
            })?;
            notices.extend(self.total_notice());
            self.totals = Totals::new(self.options.totals, self.header.len());
        }
        for (rule, column) in self.rules.iter_mut().zip(&columns.list) {
            if !rule.forced && shared.column(column.name()).cells.is_one_word() {
                rule.unproven = 2;
            }
        }
        Ok(notices)
    }

    /// Takes the next row of data, and types its cells.
    #[inline]
    pub fn next(
        &mut self,
        input: &mut Input,
        record: &mut Record,
        columns: &mut Columns,
        values: &mut Values,
        wait: Wait,
    ) -> Result<Step, Error> {
        loop {
            match self.find(input, record, wait)? {
                Step::Found => {}
                Step::End => return self.totals.end().map(|()| Step::End),
                Step::Blocked => return Ok(Step::Blocked),
            }
            let (place, label) = self.label(record, input.taken());
            let is_out_of_place = label.names_a_total()
                && columns.list[place].kind.is_some_and(|kind| kind != ColumnType::Text);
            let is_skipped = label == Label::Total && self.options.totals.is_some();
            if !is_out_of_place && !is_skipped {
                self.convert(input.taken(), record, columns, values)
                    .map_err(|error| error.at_line(record.line))?;
                if self.totals.are_data()
                    || !self.totals.is_total(label, &values.slots, record.line)
                {
                    return Ok(Step::Found);
                }
            }
            self.totals.skip(record.line)?;
        }
    }

    /// Takes the next row, which then has exactly one cell for each column.
    #[inline]
    fn find(&mut self, input: &mut Input, record: &mut Record, wait: Wait) -> Result<Step, Error> {
        let width = self.header.len();
        loop {
            let step = record.read(input, self.delimiter, wait)?;
            if step != Step::Found {
                return Ok(step);
            }
            let source = input.taken();
            if record.spans.len() < width && self.label(record, source).1.names_a_total() {
                self.totals.skip(record.line)?;
                continue;
            }
            if record.spans.len() != width {
                // It closes a table that was copied from Markdown, whose opening is taken for a title.
                if trim(source) == "```" {
                    continue;
                }
                let spare = record.spans.get(width..);
                if !spare.is_some_and(|spare| spare.iter().all(|span| span.is_empty())) {
                    return Err(self.ragged(record));
                }
                record.spans.truncate(width);
            }
            // Files that were joined with `cat` repeat their header.
            if record.cell(source, 0).bytes().eq(self.header[0].bytes())
                && width > 1
                && record.cells(source).eq(&self.header)
            {
                continue;
            }
            if !self.options.missing.is_empty() {
                for index in 0..width {
                    if self.options.is_missing(record.cell(source, index)) {
                        record.spans[index] = Span::default();
                    }
                }
            }
            return Ok(step);
        }
    }

    /// What the row's label says about it, and the label's column.
    #[inline(always)]
    fn label(&self, record: &Record, source: &str) -> (usize, Label) {
        if self.totals.are_data() {
            return (0, Label::Data);
        }
        let first = record.spans.iter().position(|span| !span.is_empty()).unwrap_or(0);
        match Label::of(record.cell(source, first)) {
            Label::Data if self.label_column > first => {
                (self.label_column, Label::of(record.cell(source, self.label_column)))
            }
            label => (first, label),
        }
    }

    /// A warning, given once, if a row that is labelled as a total has been read as data.
    pub fn total_notice(&mut self) -> Option<Error> {
        self.totals.notice().filter(|_| !std::mem::replace(&mut self.has_noted_total, true))
    }

    #[inline]
    fn convert(
        &mut self,
        source: &str,
        record: &Record,
        columns: &mut Columns,
        values: &mut Values,
    ) -> Result<(), Error> {
        let Values { slots, rewritten, .. } = values;
        slots.resize(record.spans.len(), Slot::Missing);
        rewritten.clear();
        let rules = self.rules.iter_mut().zip(&mut columns.list);
        for ((&span, slot), (rule, column)) in record.spans.iter().zip(slots).zip(rules) {
            if column.kind == Some(ColumnType::Integer)
                && let Some(cell) = span.in_source()
                && let Some(value) = short_integer(source.as_bytes(), cell)
            {
                *slot = Slot::Int(value);
            } else if rule.takes_any_text(column) && !span.is_empty() {
                *slot = Slot::Text;
            } else {
                let cell = record.text(source, span);
                *slot = rule.read(cell, column, &mut self.conventions, rewritten)?;
            }
        }
        Ok(())
    }

    #[cold]
    fn ragged(&self, record: &Record) -> Error {
        let (cells, names) = (record.spans.len(), self.header.len());
        let delimiter = Excerpt(&char::from(self.delimiter).to_string()).to_string();
        let remedy = if cells > names {
            format!("name every column, and put quotes round a cell that holds {delimiter}")
        } else {
            "complete or remove the row".to_owned()
        };
        let plural = if cells == 1 { "" } else { "s" };
        Error::format(format!(
            "the row has {cells} cell{plural}, but the header has {names}; {remedy} (or pass \
             --delimiter, if {delimiter} is not the one)"
        ))
        .at_line(record.line)
    }
}
