//! Image files as people have them.

use std::fs;
use std::path::PathBuf;

use lensing::{Exif, Image, Sam3};
use lensing_tests::{assert_refused, data, relative_error};

use crate::{corruptions, cpu, scene};

fn files(folder: &str) -> Vec<PathBuf> {
    let files: Vec<_> = data(folder).read_dir().unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(!files.is_empty());
    files
}

fn photo() -> Image {
    Image::open(data("images/photo.png")).unwrap()
}

fn shows(image: &Image, wanted: &Image) -> bool {
    let levels = |image: &Image| image.rgb().iter().map(|&level| f32::from(level)).collect::<Vec<_>>();
    (image.width(), image.height()) == (wanted.width(), wanted.height())
        && relative_error(levels(image), levels(wanted)) < 0.03
}

#[test]
fn every_form_shows_the_photograph() {
    let grey = Image::open(data("images/grey.png")).unwrap();
    assert!(!shows(&grey, &photo()));
    for path in files("images") {
        let wanted = if path.file_name().unwrap().to_string_lossy().starts_with("grey") { &grey } else { &photo() };
        let image = Image::open(&path).unwrap_or_else(|error| panic!("{path:?}: {error}"));
        assert!(shows(&image, wanted), "{path:?} is misread");
    }
}

#[test]
fn exif_can_be_ignored() {
    let stored = Image::open_with(data("images/exif-6.jpg"), Exif::Ignore).unwrap();
    assert_eq!((stored.width(), stored.height()), (photo().height(), photo().width()));
}

#[test]
fn stray_bytes_around_a_jpeg_are_harmless() {
    let clean = fs::read(data("images/subsampled.jpg")).unwrap();
    let tables = clean.windows(2).position(|marker| marker == [0xff, 0xdb]).unwrap();
    let padded = [&clean[..tables], &[0; 8], &clean[tables..], b"a phone's video"].concat();
    assert_eq!(Image::decode(&padded, Exif::Apply).unwrap(), Image::decode(&clean, Exif::Apply).unwrap());
}

#[test]
fn a_truncated_file_never_gives_other_pixels() {
    for path in files("images") {
        let file = fs::read(&path).unwrap();
        let whole = Image::decode(&file, Exif::Ignore).unwrap();
        for length in (0..file.len()).step_by(37) {
            match Image::decode(&file[..length], Exif::Ignore) {
                Ok(image) => assert_eq!(image, whole, "{path:?} cut to {length} of {} bytes", file.len()),
                refusal => assert_refused(refusal, &["; "]),
            }
        }
    }
}

#[test]
fn a_corrupt_file_is_read_or_refused() {
    for path in files("images") {
        for file in corruptions(&fs::read(path).unwrap(), 60) {
            match Image::decode(&file, Exif::Apply) {
                Ok(image) => assert_eq!(image.rgb().len(), 3 * (image.width() * image.height()) as usize),
                refusal => assert_refused(refusal, &["; "]),
            }
        }
    }
}

#[test]
fn a_vast_image_is_refused_from_its_header() {
    let mut jpeg = fs::read(data("images/subsampled.jpg")).unwrap();
    let frame = jpeg.windows(2).position(|marker| marker == [0xff, 0xc0]).unwrap();
    jpeg[frame + 5..][..4].copy_from_slice(&[10_000u16.to_be_bytes(), 12_001u16.to_be_bytes()].concat());
    assert_refused(Image::decode(&jpeg, Exif::Apply), &["12001x10000", "120 megapixels"]);

    let mut bmp = fs::read(data("images/plain.bmp")).unwrap();
    bmp[18..26].copy_from_slice(&20_000u32.to_le_bytes().repeat(2));
    assert_refused(Image::decode(&bmp, Exif::Apply), &["20000x20000", "120 megapixels"]);
    assert_refused(Image::from_rgb(1, 200_001, vec![0; 600_003]), &["1x200001", "a side"]);
}

#[test]
fn what_is_no_image_is_named() {
    assert_refused(Image::decode(b"", Exif::Apply), &["empty"]);
    assert_refused(Image::decode(b"<!DOCTYPE html>", Exif::Apply), &["not a PNG", "convert"]);
    assert_refused(Image::decode(b"\0\0\0\x18ftypheic", Exif::Apply), &["HEIC", "convert"]);
    assert_refused(Image::open(data("images/absent.png")), &["No such file"]);
    assert_refused(Image::open(data("images")), &["directory"]);
    assert_refused(Image::from_rgb(2, 2, vec![0; 16]), &["16 bytes", "2x2"]);
    assert_refused(Image::from_rgb(0, 2, Vec::new()), &["at least one pixel"]);
}

#[test]
fn resizing_gives_the_bits_of_torchvision() {
    for path in files("resized") {
        let wanted = Image::open(&path).unwrap();
        assert_eq!(lensing_imaging::resize(&photo(), wanted.width(), wanted.height()), wanted);
    }
}

#[test]
fn images_of_any_proportions_are_segmented_and_drawn() {
    let mut model = Sam3::load("mini", &cpu()).unwrap();
    for (width, height) in [(1, 1), (1, 3000), (3000, 2)] {
        let image = lensing_imaging::resize(&scene(), width, height);
        let found = model.segment(&image, lensing::Prompt::new("汽车 car").threshold(0.0)).unwrap();
        assert_eq!(found.instances()[0].mask().run_lengths().iter().sum::<u32>(), width * height);
        assert_eq!(lensing::overlay(&image, &[found]).rgb().len(), image.rgb().len());
    }
}

#[test]
fn an_overlay_tints_the_masks_and_leaves_most_of_the_image() {
    let (mut model, image) = (Sam3::load("mini", &cpu()).unwrap(), scene());
    let found = model.segment(&image, "car").unwrap();
    let mask = found.instances()[0].mask().to_bytes();
    let drawn = lensing::overlay(&image, &[found]);
    let changed: Vec<bool> = drawn.rgb().chunks(3).zip(image.rgb().chunks(3)).map(|(a, b)| a != b).collect();
    assert!(mask.iter().zip(&changed).all(|(&level, &changed)| level == 0 || changed));
    assert!(changed.iter().filter(|&&changed| changed).count() < changed.len() / 4);
}
