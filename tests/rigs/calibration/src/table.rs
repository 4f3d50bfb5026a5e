//! The table of measurements, as a text editor or a spreadsheet saves it.

use anyhow::{Result, bail, ensure};
use csv::StringRecord;
use lensing_probes::Conditions;
use serde::Deserialize;

/// A spreadsheet picks its delimiter by its locale, and `csv` cannot guess one. So each is tried in turn, and the first
/// that yields a header is taken.
const DELIMITERS: [u8; 4] = *b",;\t|";
const REQUIRED_COLUMNS: [&str; 3] = ["id", "kind", "conditions"];
/// The kind of the rows that give the utilisation of ttnn's matmul on a grid of cores.
pub const GRID_MATMUL: &str = "gemm";

/// One row of the table.
pub struct Measurement {
    pub id: String,
    /// In lower case.
    pub kind: String,
    pub conditions: Conditions,
    /// What a card gave, in the terms in which it is predicted.
    pub measured: Option<f64>,
}

/// The cells that are read. An empty one is `None`.
#[derive(Deserialize)]
struct Cells<'a> {
    id: Option<&'a str>,
    kind: Option<&'a str>,
    conditions: Option<&'a str>,
    value: Option<&'a str>,
}

pub fn read(bytes: &[u8]) -> Result<Vec<Measurement>> {
    // A byte order mark makes this decode UTF-16 too.
    let (text, ..) = encoding_rs::UTF_8.decode(bytes);
    for delimiter in DELIMITERS {
        let reader = csv::ReaderBuilder::new()
            .delimiter(delimiter)
            .has_headers(false)
            .flexible(true)
            .trim(csv::Trim::All)
            .from_reader(text.as_bytes());
        let records = reader.into_records().collect::<Result<Vec<_>, _>>()?;
        // A title may come before the header.
        let Some(start) = records.iter().position(is_header) else {
            continue;
        };
        let header = in_lower_case(&records[start]);
        let mut measurements = Vec::new();
        // Tables that were joined repeat their header.
        for record in records[start..]
            .iter()
            .filter(|&record| *record != records[start])
        {
            if let Some(measurement) = measurement(record, &header, delimiter)? {
                measurements.push(measurement);
            }
        }
        return Ok(measurements);
    }
    bail!("no line names the columns id, kind and conditions; save the table as CSV")
}

fn is_header(record: &StringRecord) -> bool {
    REQUIRED_COLUMNS
        .iter()
        .all(|name| record.iter().any(|cell| cell.eq_ignore_ascii_case(name)))
}

/// The header in lower case. Of two columns with one name, the second loses it.
fn in_lower_case(header: &StringRecord) -> StringRecord {
    let mut names = StringRecord::new();
    for name in header.iter().map(str::to_lowercase) {
        let is_repeated = names.iter().any(|earlier| earlier == name);
        names.push_field(if is_repeated { "" } else { &name });
    }
    names
}

/// What a line says, or nothing if it has no kind.
fn measurement(
    record: &StringRecord,
    header: &StringRecord,
    delimiter: u8,
) -> Result<Option<Measurement>> {
    // Spreadsheets leave out the empty cells at the end of a line.
    let mut padded = record.clone();
    while padded.len() < header.len() {
        padded.push_field("");
    }
    let cells: Cells = padded.deserialize(Some(header))?;
    let Some(kind) = cells.kind else {
        return Ok(None);
    };
    let line = record.position().map_or(0, csv::Position::line);
    ensure!(
        record.iter().skip(header.len()).all(str::is_empty),
        "line {line} has more cells than the header; put quotes round a cell that holds a {:?}",
        char::from(delimiter)
    );
    let kind = kind.to_lowercase();
    let conditions = Conditions::new(cells.conditions.unwrap_or_default());
    let measured = if kind == GRID_MATMUL {
        // The value of such a row is the host's time, which includes the vendor's dispatch.
        conditions
            .all("utilisation # %")
            .next()
            .map(|[percent]| percent)
    } else {
        number(cells.value.unwrap_or_default(), delimiter == b';', line)?
    };
    Ok(Some(Measurement {
        id: cells.id.unwrap_or_default().to_owned(),
        kind,
        conditions,
        measured,
    }))
}

/// Spreadsheets that separate cells by semicolons do so because they write a decimal comma.
fn number(cell: &str, has_decimal_comma: bool, line: u64) -> Result<Option<f64>> {
    let digits: String = cell
        .chars()
        .filter(|next| !next.is_whitespace() && !matches!(next, '\'' | '’'))
        .collect();
    if ["", "-", "?", "na", "n/a", "#n/a", "nan", "null", "none"]
        .contains(&digits.to_lowercase().as_str())
    {
        return Ok(None);
    }
    let plain = match (digits.rfind(','), digits.rfind('.')) {
        (Some(comma), Some(point)) if comma < point => digits.replace(',', ""),
        (Some(comma), None) if !has_decimal_comma && digits.len() - comma == 4 => {
            bail!(
                "line {line}: the comma in {cell:?} may mark thousands or decimals; write the value without it"
            )
        }
        (Some(_), _) => digits.replace('.', "").replace(',', "."),
        (None, _) => digits,
    };
    match plain.parse() {
        Ok(value) if (f64::MIN_POSITIVE..f64::INFINITY).contains(&value) => Ok(Some(value)),
        _ => bail!(
            "line {line}: the value {cell:?} is not a positive number; leave it empty if it is unknown"
        ),
    }
}
