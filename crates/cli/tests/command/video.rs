//! Videos in and out. ffmpeg makes them, and reads what lensing writes.

use std::fs;
use std::io::{BufRead, BufReader};
use std::os::unix::process::CommandExt;
use std::process::{Command, Output, Stdio};

use lensing::Image;
use lensing_media::video::{FrameOptions, Video};
use lensing_tests::{data, read_json};
use serde_json::Value;

use crate::User;

/// Lossless, so that a frame's results are those of the image that it was made from.
const LOSSLESS: &str = "-c:v png";
const PATTERN: &str = "-f lavfi -i testsrc=size=64x48:rate=10";
const CARS: [&str; 4] = ["--model", "mini", "--prompt", "car"];

impl User {
    pub fn with_ffmpeg() -> Self {
        let mut user = Self::new();
        user.set("PATH", std::env::var("PATH").unwrap());
        user
    }

    /// Runs ffmpeg or ffprobe, and gives what it prints.
    #[track_caller]
    pub fn tool(&self, line: &str) -> String {
        let words: Vec<_> = line.split(' ').collect();
        let output = Command::new(words[0])
            .current_dir(&self.home)
            .args(["-v", "error"])
            .args(&words[1..])
            .output();
        let output = output.expect("these tests need ffmpeg on PATH");
        assert!(
            output.status.success() && output.stderr.is_empty(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        String::from_utf8(output.stdout).unwrap().trim().into()
    }

    /// The width, the height and the number of frames of a video that decodes without a complaint.
    #[track_caller]
    pub fn played(&self, name: &str) -> String {
        let entries = "stream=width,height,nb_read_frames";
        self.tool(&format!(
            "ffprobe -count_frames -show_entries {entries} -of csv=p=0 {name}"
        ))
    }

    fn cars_in(&self, arguments: &[&str]) -> Output {
        self.segment(&[&CARS, arguments].concat())
    }
}

pub fn lines(output: &Output) -> Vec<Value> {
    output
        .stdout
        .lines()
        .map(|line| serde_json::from_str(&line.unwrap()).unwrap())
        .collect()
}

#[track_caller]
fn times(output: &Output) -> Vec<f64> {
    assert!(output.status.success(), "{}", said(output));
    lines(output)
        .iter()
        .map(|line| line["seconds"].as_f64().unwrap())
        .collect()
}

pub fn said(output: &Output) -> String {
    String::from_utf8_lossy(&output.stderr).into()
}

fn mean_difference(a: &Image, b: &Image) -> f64 {
    assert_eq!((a.width(), a.height()), (b.width(), b.height()));
    a.rgb()
        .iter()
        .zip(b.rgb())
        .map(|(a, b)| f64::from(a.abs_diff(*b)))
        .sum::<f64>()
        / a.rgb().len() as f64
}

#[test]
fn each_frame_gets_the_json_and_the_overlay_of_its_image() {
    let user = User::with_ffmpeg();
    fs::copy(user.file("street.png"), user.file("0.png")).unwrap();
    fs::copy(data("sam3/scenes/scene-6.png"), user.file("other.png")).unwrap();
    user.tool("ffmpeg -i other.png -s 640x480 -pix_fmt rgb24 1.png");
    user.tool(&format!(
        "ffmpeg -framerate 2 -i %d.png {LOSSLESS} -pix_fmt rgb24 clip.mov"
    ));
    let output = user.cars_in(&["clip.mov", "--overlay", "out.mp4"]);
    assert_eq!(
        (times(&output), user.played("out.mp4")),
        (vec![0.0, 0.5], "640,480,2".into())
    );
    assert!(
        said(&output).starts_with("2 frames of 640x480") && said(&output).contains("out.mp4"),
        "{}",
        said(&output)
    );

    user.tool(
        "ffmpeg -i out.mp4 -sws_flags accurate_rnd+full_chroma_int -start_number 0 out-%d.png",
    );
    for (frame, line) in lines(&output).iter().enumerate() {
        let name = format!("{frame}.png");
        let alone = user.json(&[&CARS[..], &[&name, "--overlay", "alone.png"]].concat());
        assert_eq!(
            (&line["frame"], &line["results"]),
            (&frame.into(), &alone["results"])
        );
        let [shown, drawn, plain] = [&format!("out-{name}"), "alone.png", &name]
            .map(|name| Image::open(user.file(name)).unwrap());
        let error = mean_difference(&shown, &drawn);
        let unmarked = mean_difference(&shown, &plain);
        assert!(
            error < 3.0 && error < unmarked,
            "{error} from the overlay, {unmarked} from the plain image"
        );
    }
}

#[test]
fn locate_gives_nvidias_answer_for_each_frame_and_warns_once() {
    let user = User::with_ffmpeg();
    for (frame, name) in ["a", "b", "a"].iter().enumerate() {
        fs::copy(
            data(&format!("locate/cases/{name}.png")),
            user.file(&format!("{frame}.png")),
        )
        .unwrap();
    }
    user.tool(&format!("ffmpeg -i %d.png {LOSSLESS} clip.mkv"));
    let tiny = data("locate/tiny");
    let locate = |more: &str| {
        let line = format!(
            "locate clip.mkv --device cpu --query car --query person --query house --temperature 0 {more}"
        );
        user.command(&Vec::from_iter(line.split(' ')))
            .arg("--model")
            .arg(&tiny)
            .output()
            .unwrap()
    };
    let output = locate("--overlay out.mp4");
    assert_eq!(
        (times(&output), user.played("out.mp4")),
        (vec![0.0, 0.04, 0.08], "196,140,3".into())
    );
    assert!(said(&output).contains(": 10 results"), "{}", said(&output));
    for (line, name) in lines(&output).iter().zip(["a", "b", "a"]) {
        let case: Value = read_json(&data(&format!("locate/cases/detect-{name}.json")));
        assert_eq!(line["output_ids"], case["hybrid"]["output_ids"]);
    }
    let cut = locate("--max-new-tokens 1");
    assert_eq!(
        (
            times(&cut).len(),
            said(&cut).matches("length limit").count()
        ),
        (3, 1)
    );
}

#[test]
fn a_varying_rate_keeps_its_times_and_fps_and_max_seconds_choose_among_them() {
    let user = User::with_ffmpeg();
    user.tool(&format!(
        "ffmpeg {PATTERN}:duration=2 -vf select=lt(n\\,2)+eq(n\\,9)+eq(n\\,17) {LOSSLESS} clip.mkv"
    ));
    assert_eq!(
        times(&user.cars_in(&["clip.mkv", "--overlay", "all.mkv"])),
        [0.0, 0.1, 0.9, 1.7]
    );
    assert_eq!(user.played("all.mkv"), "64,48,18");
    let some = user.cars_in(&[
        "clip.mkv",
        "--fps",
        "2",
        "--max-seconds",
        "1.7",
        "--overlay",
        "some.webm",
    ]);
    assert_eq!(
        (times(&some), user.played("some.webm")),
        (vec![0.0, 0.9], "64,48,2".into())
    );
}

#[test]
fn two_frames_with_one_time_are_no_damage() {
    let user = User::with_ffmpeg();
    user.tool(&format!(
        "ffmpeg {PATTERN} -frames 3 {LOSSLESS} -bsf:v setts=ts=if(eq(N\\,1)\\,0\\,TS) clip.mkv"
    ));
    assert_eq!(
        times(&user.cars_in(&["clip.mkv", "--overlay", "out.mp4"])),
        [0.0, 0.0, 0.2]
    );
    assert_eq!(user.played("out.mp4"), "64,48,3");
}

#[test]
fn frames_are_turned_and_stretched_as_a_player_shows_them() {
    const UPRIGHT: [u32; 5] = [1 << 16, 0, 0, 0, 1 << 16];
    const QUARTER_TURN: [u32; 5] = [0, 1 << 16, 0, 0xffff << 16, 0];
    let user = User::with_ffmpeg();
    user.tool(&format!(
        "ffmpeg {PATTERN} -frames 1 -s 65x49 {LOSSLESS} phone.mov"
    ));
    // ffmpeg's versions share no option for this, so the matrix in the track's header is written here.
    let [upright, turned] =
        [UPRIGHT, QUARTER_TURN].map(|matrix| matrix.map(u32::to_be_bytes).concat());
    let mut file = fs::read(user.file("phone.mov")).unwrap();
    let matrix = file
        .windows(upright.len())
        .rposition(|bytes| bytes == upright)
        .unwrap();
    file[matrix..][..turned.len()].copy_from_slice(&turned);
    fs::write(user.file("phone.mov"), file).unwrap();
    user.tool(&format!("ffmpeg {PATTERN} -frames 1 -vf setsar=2 wide.mp4"));

    let cases = [
        (&["phone.mov"][..], [49, 65], "50,66,1"),
        (&["phone.mov", "--ignore-exif"], [65, 49], "66,50,1"),
        (&["wide.mp4"], [128, 48], "128,48,1"),
    ];
    for (arguments, size, played) in cases {
        let line = &lines(&user.cars_in(&[arguments, &["--overlay", "out.MOV"]].concat()))[0];
        assert_eq!([&line["width"], &line["height"]], size);
        assert_eq!(user.played("out.MOV"), played);
    }
}

#[test]
fn a_name_is_never_an_option_or_a_protocol() {
    let user = User::with_ffmpeg();
    user.tool(&format!("ffmpeg {PATTERN} -frames 1 clip.mp4"));
    for (input, overlay) in [("-y", "-an.mp4"), ("concat:a b|%d's.txt", "pipe:1 \n.mp4")] {
        fs::copy(user.file("clip.mp4"), user.file(input)).unwrap();
        assert_eq!(
            times(&user.cars_in(&[&format!("--overlay={overlay}"), "--", input])),
            [0.0]
        );
        fs::rename(user.file(overlay), user.file("out.mp4")).unwrap();
        assert_eq!(user.played("out.mp4"), "64,48,1");
    }
}

#[test]
fn a_video_that_breaks_keeps_the_frames_before_the_break() {
    let user = User::with_ffmpeg();
    for (name, options) in [
        ("cut.mov", "-movflags faststart"),
        ("cut.mkv", "-f matroska"),
    ] {
        user.tool(&format!(
            "ffmpeg -loop 1 -i street.png -frames 4 {LOSSLESS} {options} {name}"
        ));
        let whole = fs::read(user.file(name)).unwrap();
        fs::write(user.file(name), &whole[..whole.len() * 5 / 8]).unwrap();
        let output = user.cars_in(&[name, "--overlay", "out.mp4"]);
        assert_eq!(
            (output.status.code(), lines(&output).len()),
            (Some(3), 2),
            "{}",
            said(&output)
        );
        assert!(
            said(&output).contains("truncated")
                && said(&output).ends_with("kept the results of 2 frames\n")
        );
        assert_eq!(user.played("out.mp4"), "640,480,2");
    }
}

#[test]
fn ctrl_c_keeps_the_frames_that_are_done() {
    let user = User::with_ffmpeg();
    user.tool(&format!("ffmpeg {PATTERN} -t 100 {LOSSLESS} long.mkv"));
    let arguments = ["segment", "long.mkv", "--device=cpu", "--overlay=out.mp4"];
    let frames = lines_despite_ctrl_c(user.command(&[&arguments, &CARS[..]].concat()));
    assert!(frames < 1000);
    assert_eq!(user.played("out.mp4"), format!("64,48,{frames}"));
}

/// Interrupts `command` after its first line, and counts all that it prints.
pub fn lines_despite_ctrl_c(mut command: Command) -> usize {
    let mut child = command
        .process_group(0)
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    let mut printed = BufReader::new(child.stdout.take().unwrap()).lines();
    printed.next().unwrap().unwrap();
    // A terminal signals the whole group.
    assert!(
        Command::new("sh")
            .args(["-c", &format!("kill -INT -{}", child.id())])
            .status()
            .unwrap()
            .success()
    );
    let frames = 1 + printed.count();
    let output = child.wait_with_output().unwrap();
    assert!(
        output.status.code() == Some(130) && said(&output).contains("interrupted"),
        "{}",
        said(&output)
    );
    frames
}

#[test]
fn what_is_no_video_or_cannot_be_written_is_refused_and_changes_no_file() {
    let mut user = User::with_ffmpeg();
    user.tool(&format!(
        "ffmpeg {PATTERN} -frames 9 clip.mp4 -frames 9 clip.ts"
    ));
    user.tool("ffmpeg -f lavfi -i sine=d=1 -i street.png -map 0 -map 1 -c:v copy -disposition:v attached_pic song.m4a");
    let clip = fs::read(user.file("clip.mp4")).unwrap();
    fs::write(user.file("half.mp4"), &clip[..clip.len() / 2]).unwrap();
    fs::write(
        user.file("photo.heic"),
        b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
    )
    .unwrap();
    fs::write(
        user.file("list.mp4"),
        "ffconcat version 1.0\nfile clip.mp4\n",
    )
    .unwrap();
    fs::write(
        user.file("list.m3u8"),
        "#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXTINF:1,\nclip.ts\n#EXT-X-ENDLIST\n",
    )
    .unwrap();
    // Left to itself, ffmpeg follows both lists.
    assert!(
        ["list.mp4", "list.m3u8"]
            .iter()
            .all(|list| user.played(list).contains("64,48,9"))
    );
    let files = user.home.path().read_dir().unwrap().count();

    let refused = |user: &User, arguments: &[&str], words: &[&str]| {
        user.is_refused(&[arguments, &CARS].concat(), words)
    };
    refused(&user, &["list.mp4"], &["list.mp4", "no video"]);
    refused(&user, &["list.m3u8"], &["no video"]);
    refused(&user, &["photo.heic"], &["HEIC", "damaged"]);
    refused(&user, &["song.m4a"], &["only sound"]);
    refused(
        &user,
        &["half.mp4", "--overlay", "clip.mp4"],
        &["truncated"],
    );
    refused(
        &user,
        &["clip.mp4", "--overlay", "./clip.mp4"],
        &["another name"],
    );
    refused(
        &user,
        &["clip.mp4", "--overlay", "out.png"],
        &["out.png", ".mp4"],
    );
    refused(
        &user,
        &["clip.mp4", "--overlay", "absent/out.mp4"],
        &["no such folder"],
    );
    refused(
        &user,
        &["clip.mp4", "--dump", "stages"],
        &["--dump", "video"],
    );
    refused(&user, &["clip.mp4", "--like", "0,0,99,99"], &["outside"]);
    refused(
        &user,
        &["clip.mp4", "--fps", "0"],
        &["--fps", "frames a second"],
    );
    refused(
        &user,
        &["clip.mp4", "--max-seconds", "-1"],
        &["--max-seconds", "above 0"],
    );
    refused(&user, &["street.png", "--fps", "5"], &["is an image"]);
    user.set("PATH", user.file("absent").to_str().unwrap());
    refused(&user, &["clip.mp4"], &["apt install ffmpeg"]);
    assert_eq!(fs::read(user.file("clip.mp4")).unwrap(), clip);
    assert_eq!(user.home.path().read_dir().unwrap().count(), files);
}

#[test]
fn hdr_is_tone_mapped() {
    let user = User::with_ffmpeg();
    let sdr = Image::open(user.file("street.png")).unwrap();
    for transfer in ["smpte2084", "arib-std-b67"] {
        let from = "tin=bt709:pin=bt709:min=gbr:rin=full";
        let filters =
            format!("format=gbrp,zscale={from}:t={transfer}:p=bt2020:m=bt2020nc:r=limited:npl=203");
        let tags = format!("-color_trc {transfer} -color_primaries bt2020 -colorspace bt2020nc");
        user.tool(&format!(
            "ffmpeg -y -i street.png -vf {filters},format=yuv444p10le {tags} -c:v ffv1 hdr.mkv"
        ));
        let mut frames = Video::open(&user.file("hdr.mkv"))
            .unwrap()
            .frames(FrameOptions::default())
            .unwrap();
        let difference = mean_difference(&frames.next().unwrap().unwrap().image, &sdr);
        assert!(difference < 6.0, "{transfer} is {difference} levels off");
    }
    user.is_refused(
        &["hdr.mkv", "--prompt", "car", "--range", "0,100"],
        &["--range", "video"],
    );
}
