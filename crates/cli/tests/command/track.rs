//! `lensing track`, with `mini` on a drawn street.

use std::fs;
use std::process::Output;

use lensing::{Image, Mask};
use lensing_tests::{assert_refused, data, read_json};
use serde_json::{Value, json};

use crate::User;
use crate::video::{lines, lines_despite_ctrl_c, said};

const TRACK: [&str; 3] = ["track", "--model=mini", "--device=cpu"];

impl User {
    /// Has the street's first frames in `frames`, under these `names`.
    fn with_frames(names: &[&str]) -> Self {
        let user = Self::with_ffmpeg();
        fs::create_dir(user.file("frames")).unwrap();
        for (frame, name) in names.iter().enumerate() {
            let copy = user.file(&format!("frames/{name}.png"));
            fs::copy(data(&format!("track/street/{frame:02}.png")), copy).unwrap();
        }
        user
    }

    fn track(&self, line: &str) -> Output {
        self.command(&TRACK).args(line.split(' ')).output().unwrap()
    }

    /// Each frame's objects.
    #[track_caller]
    fn tracked(&self, line: &str) -> Vec<Vec<Value>> {
        let output = self.track(line);
        assert!(output.status.success(), "{}", said(&output));
        let objects = |(frame, line): (usize, Value)| {
            assert_eq!(line["frame"], frame);
            line["objects"].as_array().unwrap().clone()
        };
        lines(&output)
            .into_iter()
            .enumerate()
            .map(objects)
            .collect()
    }
}

fn ids(frames: &[Vec<Value>]) -> Vec<Vec<u64>> {
    let id = |object: &Value| object["id"].as_u64().unwrap();
    frames
        .iter()
        .map(|objects| objects.iter().map(id).collect())
        .collect()
}

fn mask(object: &Value) -> Mask {
    Mask::from_compressed_rle(640, 400, object["mask_rle"]["counts"].as_str().unwrap()).unwrap()
}

/// The red car is the first of each frame's drawn objects.
#[track_caller]
fn assert_is_the_red_car(frames: &[Vec<Value>]) {
    let truth: Vec<Value> = read_json(&data("track/street/truth.json"));
    for (objects, line) in frames.iter().zip(truth) {
        assert!(
            mask(&objects[0]).iou(&mask(&line["objects"][0])) > 0.7,
            "{}",
            line["frame"]
        );
    }
}

#[test]
fn frames_come_in_the_order_of_their_numbers_and_a_video_gives_the_same() {
    let user = User::with_frames(&["8", "9", "10"]);
    fs::write(user.file("frames/notes.txt"), "").unwrap();
    let frames = user.tracked("frames --click 138,260 --overlay out.mp4");
    assert_eq!(
        (ids(&frames), user.played("out.mp4")),
        (vec![vec![1]; 3], "640,400,3".into())
    );
    assert_is_the_red_car(&frames);
    user.tool("ffmpeg -start_number 8 -i frames/%d.png -c:v png clip.mkv");
    let prompts = "\u{feff}[{\"id\": 1, \"frame\": 0,\r\n\"clicks\": [[138, 260]]}]\r\n";
    let utf16: Vec<u8> = prompts.encode_utf16().flat_map(u16::to_le_bytes).collect();
    fs::write(user.file("prompts.json"), utf16).unwrap();
    assert_eq!(user.tracked("clip.mkv --prompts prompts.json"), frames);
}

#[test]
fn objects_start_on_their_own_frames_and_can_be_followed_backwards() {
    let user = User::with_frames(&["0", "1", "2"]);
    let prompts = json!([{"id": 9, "frame": 1, "box": [134, 340, 250, 394]}, {"id": 4, "frame": 2, "clicks": [[172, 260]]}]);
    fs::write(user.file("prompts.json"), prompts.to_string()).unwrap();
    let forwards = user.tracked("frames --prompts prompts.json");
    assert_eq!(ids(&forwards), [&[][..], &[9], &[4, 9]]);
    user.tool("ffmpeg -i frames/%d.png -c:v png clip.mkv");
    let both_ways = user.tracked("clip.mkv --prompts prompts.json --backwards");
    assert_eq!(
        (ids(&both_ways), &both_ways[2]),
        (vec![vec![4, 9]; 3], &forwards[2])
    );
    assert_is_the_red_car(&both_ways);
}

#[test]
fn bad_input_is_refused_before_any_frame_is_printed() {
    let user = User::with_frames(&["0", "1"]);
    let is_refused = |line: &str, words: &[&str]| {
        let output = user.track(line);
        assert_refused(Err::<(), _>(said(&output)), words);
        assert_eq!((output.status.code(), output.stdout.len()), (Some(1), 0));
    };
    let object = |id: usize| json!({"id": id, "clicks": [[5, 5]]});
    for (prompts, words) in [
        (json!([object(3), object(3)]), ["id 3", "repeated"]),
        ((0..65).map(object).collect(), ["64 objects", "limit"]),
        (
            json!([{"id": 1, "frame": 2, "clicks": [[5, 5]]}]),
            ["frame 2", "2 frames"],
        ),
        (
            json!([{"id": 1, "click": [[5, 5]]}]),
            ["prompts.json", "unknown field `click`"],
        ),
        (
            json!([{"id": 1, "not": [[5, 5]]}]),
            ["object 1", "nothing marks"],
        ),
        (json!([]), ["prompts.json", "empty"]),
    ] {
        fs::write(user.file("prompts.json"), prompts.to_string()).unwrap();
        is_refused("frames --prompts prompts.json", &words);
    }
    user.tool("ffmpeg -i frames/%d.png -c:v png clip.mkv");
    is_refused("clip.mkv --click 5,5 --frame 2", &["frame 2", "2 frames"]);
    is_refused("frames", &["nothing to follow"]);
    is_refused("frames --click 700,5", &["outside"]);
    is_refused("frames --click 5,5 --prompt car", &["one kind"]);
    is_refused("street.png --prompt car", &["one image"]);
    is_refused(
        "frames --prompt car --format mot --out frames",
        &["no empty folder"],
    );
    fs::copy(user.file("street.png"), user.file("frames/2.png")).unwrap();
    is_refused("frames --prompt car", &["2.png", "640x480", "one size"]);
}

#[test]
fn damage_keeps_the_frames_that_were_held_back_in_every_export() {
    let user = User::with_frames(&["0", "1", "2"]);
    let whole = fs::read(user.file("frames/2.png")).unwrap();
    fs::write(user.file("frames/2.png"), &whole[..whole.len() / 2]).unwrap();
    let output = user.track(
        "frames --prompt car --out out --format mot --format davis --format coco --format yolo",
    );
    let printed = lines(&output);
    assert_eq!(
        (output.status.code(), printed.len()),
        (Some(3), 2),
        "{}",
        said(&output)
    );
    let text = |name: &str| fs::read_to_string(user.file("out").join(name)).unwrap();

    let last = &printed[1]["objects"][1];
    let [left, top, right, bottom]: [f64; 4] =
        serde_json::from_value(last["box_xyxy"].clone()).unwrap();
    let (mot, start) = (
        text("mot.txt"),
        format!(
            "2,2,{},{},{},{},",
            left + 1.0,
            top + 1.0,
            right - left,
            bottom - top
        ),
    );
    assert!(
        mot.lines().count() == 4 && mot.lines().last().unwrap().starts_with(&start),
        "{mot}"
    );

    // The second colour of the palette is dark green.
    let davis = Image::open(user.file("out/davis/00001.png")).unwrap();
    let green = davis
        .rgb()
        .chunks(3)
        .map(|pixel| if pixel == [0, 128, 0] { 255 } else { 0 });
    assert!(green.eq(mask(last).to_bytes()));

    let coco: Value = serde_json::from_str(&text("annotations.json")).unwrap();
    let annotation = &coco["annotations"][3];
    assert_eq!(
        (&annotation["track_id"], &annotation["image_id"]),
        (&json!(2), &json!(2))
    );
    assert_eq!(
        (&annotation["area"], &coco["categories"][0]["name"]),
        (&last["mask_area"], &json!("car"))
    );
    assert_eq!(
        (
            text("labels/train/00001.txt").lines().count(),
            text("track-ids/train/00001.txt")
        ),
        (2, "1\n2\n".into())
    );
    assert_eq!(
        Image::open(user.file("out/images/train/00001.jpg"))
            .unwrap()
            .width(),
        640
    );
}

#[test]
fn ctrl_c_keeps_the_frames_that_were_held_back() {
    let user = User::with_ffmpeg();
    user.tool("ffmpeg -f lavfi -i color=size=64x48:rate=10 -t 100 -c:v png long.mkv");
    let mut command = user.command(&TRACK);
    command.args(["long.mkv", "--prompt=car", "--overlay=out.mp4"]);
    // The first line comes when 15 frames are done.
    let frames = lines_despite_ctrl_c(command);
    assert!((15..1000).contains(&frames), "{frames}");
    assert_eq!(user.played("out.mp4"), format!("64,48,{frames}"));
}

#[test]
fn a_frames_predicted_time_grows_more_slowly_than_its_objects() {
    let user = User::new();
    let [one, eight] = ["1", "8"].map(|objects| {
        let output = user.run(&[
            "profile",
            "--model=mini",
            "--device=emulator",
            "--json",
            "--objects",
            objects,
        ]);
        assert!(output.status.success(), "{}", said(&output));
        serde_json::from_slice::<Value>(&output.stdout).unwrap()["frame_ms"]
            .as_f64()
            .unwrap()
    });
    assert!(one < eight && eight < 8.0 * one, "{one} and {eight}");
}
