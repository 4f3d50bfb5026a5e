//! The command, on the rows that need no ttnn. Its figures are emulated cycles, so they are the same on every host.

use std::path::Path;
use std::process::Command;

use lensing_probes::{Bench, Conditions, Unfit};
use lensing_runtime::Device;

const SILICON: &str = include_str!("../silicon.csv");

/// What it prints, or its complaint.
fn calibrate(name: &str, table: impl AsRef<[u8]>) -> Result<String, String> {
    let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(name);
    std::fs::write(&path, table).unwrap();
    let output = Command::new(env!("CARGO_BIN_EXE_lensing-calibration"))
        .arg(path)
        .output()
        .unwrap();
    let text = |bytes| String::from_utf8(bytes).unwrap();
    if output.status.success() {
        Ok(text(output.stdout))
    } else {
        Err(text(output.stderr))
    }
}

/// What it prints for the published rows whose ids start with one of `starts`.
fn published(starts: &[&str]) -> String {
    let is_kept = |line: &&str| {
        starts
            .iter()
            .chain(&["id,"])
            .any(|start| line.starts_with(start))
    };
    let rows: Vec<_> = SILICON.lines().filter(is_kept).collect();
    calibrate(&format!("{}.csv", starts[0]), rows.join("\n")).unwrap()
}

/// The median error, the worst, and the count of rows.
fn summary(printed: &str) -> Vec<f64> {
    let words = printed.lines().last().unwrap().split([' ', '%']);
    words.filter_map(|word| word.parse().ok()).collect()
}

#[test]
fn a_half_of_dst_serves_one_unit_at_a_time_as_on_a_card() {
    let printed = published(&["dst-"]);
    assert!(
        matches!(summary(&printed)[..], [_, ..=10.0, 11.0]),
        "{printed}"
    );
}

#[test]
fn bursts_and_sections_of_other_lengths_take_what_the_same_study_measured() {
    let rows = [
        ("one thread; same half; bursts of 2", 8.5),
        ("one thread; same half; bursts of 32", 3.34375),
        ("one thread; opposite halves; bursts of 1", 3.03),
        ("a semaphore of capacity 2; 8 items a section", 3.26),
        ("a semaphore of capacity 1; 8 items a section", 5.26),
        ("a semaphore of capacity 1; 128 items a section", 3.140625),
    ];
    let lines = rows.map(|(set_up, value)| {
        format!("row,dst,\"an item is one ELWMUL, one SFPLOAD and one SFPMAD; {set_up}\",{value}\n")
    });
    let printed = calibrate(
        "other.csv",
        format!("id,kind,conditions,value\n{}", lines.concat()),
    )
    .unwrap();
    assert!(
        matches!(summary(&printed)[..], [_, ..=5.0, 6.0]),
        "{printed}"
    );
}

#[test]
fn the_units_and_risc_cores_that_share_l1_are_within_7_percent_at_the_median_and_25_at_worst() {
    let printed = published(&["unpack-", "pack_more-", "icache-", "handshake-"]);
    assert!(
        matches!(summary(&printed)[..], [..=7.0, ..=25.0, 16.0]),
        "{printed}"
    );
}

#[test]
fn the_nocs_and_dram_are_within_5_percent_at_the_median_and_15_at_worst() {
    let printed = published(&["noc-", "mcast-", "dram-"]);
    assert!(
        matches!(summary(&printed)[..], [..=5.0, ..=15.0, 27.0]),
        "{printed}"
    );
}

#[test]
fn a_prediction_follows_the_conditions_and_neither_the_id_nor_the_value() {
    let row = |id, count, value| {
        format!("{id},noc,L1 write; shared row or column; {count} x 16384 B per barrier,{value}\n")
    };
    let table = format!(
        "id,kind,conditions,value\n{}{}{}",
        row("noc-08", 8, "1"),
        row("b", 8, ""),
        row("c", 16, "")
    );
    let printed = calibrate("unmeasured.csv", table).unwrap();
    let predicted: Vec<f64> = printed
        .lines()
        .take(3)
        .map(|line| line.split(' ').nth(1).unwrap().parse().unwrap())
        .collect();
    assert_eq!(predicted[0], predicted[1]);
    assert!(
        (predicted[2] - predicted[1] - 8.0 * 265.0).abs() < 20.0,
        "{printed}"
    );
    assert!(
        printed.contains(" - -\n") && printed.ends_with("over 1 rows\n"),
        "{printed}"
    );
}

#[test]
fn a_spreadsheets_file_gives_the_same_result_or_names_its_problem() {
    const CONDITIONS: &str = "\"NoC 0; row multicast to 8; 16 KiB packets; not linked\"";
    let expected = calibrate(
        "plain.csv",
        format!("id,kind,conditions,value\nm,mcast,{CONDITIONS},32.137\n"),
    )
    .unwrap();
    let german = format!(
        "\u{FEFF}Messwerte;;;\r\n;;;\r\nValue;ID;Kind;Conditions\r\n32,137;m;mcast;{CONDITIONS}\r\n;;;\r\n"
    );
    let tabbed =
        format!("\u{FEFF}id\tkind\tconditions\tvalue\r\nm\tmcast\t{CONDITIONS}\t32.137\r\n");
    assert_eq!(calibrate("german.csv", german).unwrap(), expected);
    let wide: Vec<u8> = tabbed.encode_utf16().flat_map(u16::to_le_bytes).collect();
    assert_eq!(calibrate("wide.txt", wide).unwrap(), expected);

    let joined = format!(
        "id,kind,conditions,value,source,Value\n,,a note\nid,kind,conditions,value,source,Value\n\
         m,mcast,{CONDITIONS},32.137\n"
    );
    assert_eq!(calibrate("joined.csv", joined).unwrap(), expected);

    for (row, complaint) in [
        (
            format!("m,mcast,{CONDITIONS},\"32,137\""),
            "line 2: the comma",
        ),
        (
            format!("m,mcast,{CONDITIONS},fast"),
            "line 2: the value \"fast\"",
        ),
        (
            format!("m,mcast,{CONDITIONS},32,137"),
            "line 2 has more cells",
        ),
        (
            "m,mcast,row multicast to 99; 16 KiB packets,1".to_owned(),
            "m cannot run: the grid has no Tensix core",
        ),
        (
            "m,mcast,row multicast to 8; 99 KiB packets,1".to_owned(),
            "101376 bytes are not between",
        ),
        (
            "m,weather,sunny,1".to_owned(),
            "no row that a probe repeats",
        ),
    ] {
        let problem =
            calibrate("bad.csv", format!("id,kind,conditions,value\n{row}\n")).unwrap_err();
        assert!(problem.contains(complaint), "{problem}");
    }
}

/// Lends `work` an emulator that other programs and lensing's firmware have used, as `lensing selftest` does a card.
fn on_used_card(board: &str, work: impl FnOnce(&mut Bench)) {
    let device = Device::open(lensing_emulator::open_board(board).unwrap()).unwrap();
    device
        .into_bare(|cores| work(&mut Bench::Card(cores)))
        .unwrap();
}

#[test]
fn a_used_card_gives_what_a_fresh_one_does_in_a_report_that_is_a_table_too() {
    let mut report = format!(
        "  FAILED   matmul     in (relay, \"a\"), at (0, 0); so\n\n{}\n",
        lensing_probes::HEADER
    );
    let light = [
        "icache",
        "handshake",
        "sfpu-13",
        "dst-",
        "pack_more-03",
        "noc-",
        "mcast",
        "dram-0",
    ];
    let mut count = 0.0;
    on_used_card("emulator", |card| {
        for row in
            lensing_probes::rows().filter(|row| light.iter().any(|start| row.id.starts_with(start)))
        {
            report += &format!("{}\n", row.line(row.measure(card).unwrap(), 0.0));
            count += 1.0;
        }
    });
    let printed = calibrate("report.txt", report).unwrap();
    // One more turn of a polling loop is nearly 4% of the shortest row.
    assert!(
        matches!(summary(&printed)[..], [0.0, ..=4.0, rows] if rows == count),
        "{printed}"
    );
}

#[test]
fn what_could_hang_a_card_or_needs_parts_that_it_lacks_does_not_run_there() {
    on_used_card("emulator:p100", |card| {
        for (conditions, reason) in [
            (
                "linked multicast, many senders, 11 receivers; 1 x 2048 B per barrier",
                "multicasts that meet",
            ),
            ("row multicast to 8; 16 KiB packets", "multicasts that meet"),
            (
                "multicast to a row of 13; 1 x 2048 B per barrier",
                "no Tensix core at (15, 2)",
            ),
            (
                "write (1,4) to (2,4); 16 B; issue to seen at receiver",
                "clocks of two",
            ),
            (
                "one reader core per bank; 16 KiB reads, two in flight",
                "no DRAM bank 7",
            ),
            (
                "NoC 1; 12 cores reading 2048 B pages over the banks",
                "management firmware's port",
            ),
        ] {
            let error =
                lensing_probes::measure("noc", &Conditions::new(conditions), card).unwrap_err();
            assert!(
                error.is::<Unfit>() && error.to_string().contains(reason),
                "{conditions}: {error}"
            );
        }
    });
}
