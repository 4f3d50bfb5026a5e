//! The host's time and memory for 5,000 instances in 100 megapixels, and for a tenth of both.
//!
//! The scripted model has SAM 3's queries and masks, and stands in for the device, whose time is the same for each tile.

use std::process::ExitCode;

use lensing::graph::Stages;
use lensing::report::{MaskFormat, PromptReport};
use lensing::{Image, ModelPool, Rect, TileSize, Tiling};
use lensing_tests::labelling::label;
use lensing_tests::scripted::{Scripted, crowd, draw};

const TILE: TileSize = TileSize::Pixels(1008);
const MAX_GIB: f64 = 2.0;
const MAX_TIME_GROWTH: f64 = 11.0;
/// The side of each image, its objects, and how often it is run so that both take as long.
const CASES: [(u32, [u32; 2], u32); 2] = [(3162, [25, 20], 10), (10_000, [80, 63], 1)];

/// Of all threads, in user and in kernel mode. Linux counts hundredths of a second.
fn processor_seconds() -> f64 {
    let stat = std::fs::read_to_string("/proc/self/stat").unwrap();
    let fields = stat.rsplit(')').next().unwrap().split_whitespace();
    fields
        .skip(11)
        .take(2)
        .map(|ticks| ticks.parse::<f64>().unwrap())
        .sum::<f64>()
        / 100.0
}

fn peak_gib() -> f64 {
    let status = std::fs::read_to_string("/proc/self/status").unwrap();
    let mut words = status
        .split_whitespace()
        .skip_while(|&word| word != "VmHWM:");
    words.nth(1).unwrap().parse::<f64>().unwrap() / f64::from(1 << 20)
}

/// The processor time of one of so many `runs` of `work`.
fn measure(runs: u32, work: impl Fn()) -> f64 {
    let start = processor_seconds();
    (0..runs).for_each(|_| work());
    (processor_seconds() - start) / f64::from(runs)
}

fn main() -> ExitCode {
    let model = Scripted {
        side: 288,
        ..Scripted::new(200)
    };
    let [small, large] = CASES.map(|(side, cells, runs)| {
        let size = Rect::of_size(side, side);
        let mut objects = crowd(size, cells, 0);
        objects.truncate(5000);
        let folder = tempfile::tempdir().unwrap();
        let file = folder.path().join("crowd.png");
        std::fs::write(&file, draw(size, &objects).encode("png").unwrap()).unwrap();
        let segment = |tile, format| {
            let image = Image::open(&file).unwrap();
            let pool = ModelPool::new([model.load()]);
            let prepared = pool.preparer().prepare(&image).unwrap();
            let mut tiler = pool.tiler(&image, &prepared, Tiling::default().with(Some(tile), None).unwrap());
            let found = tiler.segment(&[Scripted::PHRASE.into()], Stages::Skip).unwrap().remove(0);
            assert_eq!(found.instances().len(), objects.len());
            let report = PromptReport::new(&found, format).unwrap();
            serde_json::to_writer(std::io::sink(), &report).unwrap();
            (found.tiles(), report.mask_bytes() / 1_000_000)
        };
        let segmenting = measure(runs, || {
            segment(TILE, MaskFormat::CompressedRle);
        });
        let labelling = measure(runs, || {
            let summary = label(folder.path(), &model, Some(TILE), usize::MAX);
            assert_eq!(summary.classes[0].instances, objects.len());
            std::fs::remove_dir_all(folder.path().join("out")).unwrap();
        });
        println!(
            "{side}x{side}, {} instances: segment {segmenting:.2} s, label {labelling:.2} s, {:.2} GiB",
            objects.len(),
            peak_gib()
        );
        let with_png = measure(1, || {
            let (tiles, megabytes) = segment(TILE, MaskFormat::Png);
            print!("  {tiles} tiles; with PNG masks, {megabytes} MB of JSON: ");
        });
        println!("{with_png:.2} s, {:.2} GiB", peak_gib());
        [segmenting, labelling]
    });
    let growth = [0, 1].map(|task| large[task] / small[task]);
    println!(
        "time grew {growth:.2?} times (at most {MAX_TIME_GROWTH}), and memory was at most {:.2} GiB (under {MAX_GIB})",
        peak_gib()
    );
    let holds = growth.iter().all(|&times| times <= MAX_TIME_GROWTH) && peak_gib() < MAX_GIB;
    ExitCode::from(u8::from(!holds))
}
