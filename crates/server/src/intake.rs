//! From an image's bytes to the network's input, with a bound on decoded pixels and an LRU cache of recent images.

use std::hash::{BuildHasher, RandomState};
use std::num::NonZeroUsize;
use std::sync::Arc;
use std::time::{Duration, Instant};

use axum::http::StatusCode;
use lensing::model::{Prepared, Preparer};
use lensing::{Image, ImageError, ReadOptions, Reading, Samples};
use lru::LruCache;
use parking_lot::Mutex;
use tokio::sync::{OwnedSemaphorePermit, Semaphore};

use crate::body::{ClaimedBytes, MemoryBudget};
use crate::error::{ApiError, Result};
use crate::pool::HostPool;

/// Two of the largest images.
const MAX_PIXELS_IN_FLIGHT: usize = 2 * Image::MAX_PIXELS as usize;
const CACHED_IMAGES_PER_DEVICE: usize = 2;

/// Tells one image's bytes, and the way that they are read, from another's.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct ImageKey {
    hash: u128,
    raw_size: Option<(u32, u32)>,
    options: ReadOptions,
    /// The number of one of its tiles.
    tile: Option<usize>,
}

impl ImageKey {
    /// A device that has run a tile no longer holds the whole image's features.
    pub fn of_tile(self, number: usize) -> Self {
        Self {
            tile: Some(number),
            ..self
        }
    }
}

/// An image as it came.
pub struct Upload {
    pub content: ClaimedBytes,
    /// The width and the height of bare RGB pixels. None for a file.
    pub raw_size: Option<(u32, u32)>,
    pub options: ReadOptions,
    /// The time that it took to get it out of JSON.
    pub parsing: Duration,
}

/// An image that is ready for a device.
#[derive(Clone)]
pub struct PreparedUpload {
    pub key: ImageKey,
    pub image: Prepared,
    pub reading: Reading,
    pub decoding: Duration,
}

/// One model's most recently used inputs.
pub struct ImageCache(Mutex<LruCache<ImageKey, PreparedUpload>>);

impl ImageCache {
    pub fn new(devices: usize) -> Self {
        let capacity =
            NonZeroUsize::new(devices * CACHED_IMAGES_PER_DEVICE).expect("a server has a device");
        Self(Mutex::new(LruCache::new(capacity)))
    }
}

pub struct Intake {
    pixels: Arc<Semaphore>,
    /// Images that are cut into tiles stay for long, so they have a bound of their own and hold up no others.
    tiled_pixels: Arc<Semaphore>,
    /// Random, so that no client can know which bytes share a key.
    seed: u64,
}

impl Intake {
    pub fn new() -> Self {
        Self {
            pixels: Arc::new(Semaphore::new(MAX_PIXELS_IN_FLIGHT)),
            tiled_pixels: Arc::new(Semaphore::new(MAX_PIXELS_IN_FLIGHT)),
            seed: RandomState::new().hash_one(()),
        }
    }

    /// Decodes `upload` and makes a model's input of it, unless `cache` has that already.
    pub async fn prepare(
        &self,
        upload: Upload,
        preparer: &Preparer,
        cache: Option<&ImageCache>,
        pool: &HostPool,
    ) -> Result<PreparedUpload> {
        let seed = self.seed;
        let inspect = move || {
            let started = Instant::now();
            let key = upload.key(seed);
            let pixels = upload.count_pixels()?;
            let elapsed = upload.parsing + started.elapsed();
            Ok((upload, key, pixels, elapsed))
        };
        let (upload, key, pixels, inspecting) = pool.run(inspect).await?;
        if let Some(cached) = cache.and_then(|cache| cache.0.lock().get(&key).cloned()) {
            return Ok(PreparedUpload {
                decoding: inspecting,
                ..cached
            });
        }

        let room = self
            .pixels
            .clone()
            .acquire_many_owned(pixels as u32)
            .await
            .map_err(ApiError::internal)?;
        let preparer = preparer.clone();
        let decode = move || {
            // The pixels count until the work ends, even if the client leaves first.
            let _room = room;
            let started = Instant::now();
            let image = upload.decode()?;
            Ok(PreparedUpload {
                key,
                decoding: inspecting + started.elapsed(),
                reading: image.reading(),
                image: preparer.prepare(&image)?,
            })
        };
        let prepared = pool.run(decode).await?;
        if let Some(cache) = cache {
            cache.0.lock().put(key, prepared.clone());
        }
        Ok(prepared)
    }

    /// Decodes `upload`, which has so many `pixels`, to be cut into tiles. They count until the permit is dropped.
    pub async fn decode_for_tiles(
        &self,
        upload: Upload,
        pixels: u32,
        pool: &HostPool,
    ) -> Result<(Image, OwnedSemaphorePermit)> {
        let room = self.tiled_pixels.clone().acquire_many_owned(pixels).await;
        let room = room.map_err(ApiError::internal)?;
        pool.run(move || Ok((upload.decode()?, room))).await
    }
}

impl Upload {
    /// A copy, which counts against `memory` too.
    pub fn copy(&self, memory: &MemoryBudget) -> Result<Self> {
        let mut claim = memory.empty_claim();
        claim.grow(self.content.bytes.len())?;
        let bytes = self.content.bytes.clone();
        Ok(Self {
            content: ClaimedBytes { bytes, claim },
            ..*self
        })
    }

    fn key(&self, seed: u64) -> ImageKey {
        ImageKey {
            hash: xxhash_rust::xxh3::xxh3_128_with_seed(&self.content.bytes, seed),
            raw_size: self.raw_size,
            options: self.options,
            tile: None,
        }
    }

    fn count_pixels(&self) -> Result<u64> {
        let bytes = &self.content.bytes;
        match self.raw_size {
            Some(_) => Ok(bytes.len() as u64 / 3),
            None => Image::count_pixels(bytes).map_err(api_error),
        }
    }

    fn decode(self) -> Result<Image> {
        let bytes = self.content.bytes;
        let decoded = match self.raw_size {
            Some((width, height)) => {
                Image::from_samples(width, height, 3, Samples::U8(bytes), self.options)
            }
            None => Image::decode(&bytes, self.options),
        };
        decoded.map_err(api_error)
    }
}

fn api_error(error: ImageError) -> ApiError {
    match error {
        ImageError::TooLarge { .. } => ApiError::new(StatusCode::PAYLOAD_TOO_LARGE, "image", error),
        ImageError::WrongSampleCount {
            width,
            height,
            count: bytes,
            ..
        } => {
            let error = ImageError::WrongLength {
                width,
                height,
                bytes,
            };
            ApiError::invalid("image", format!("{error}, or correct X-Width and X-Height"))
        }
        _ => ApiError::invalid("image", error),
    }
}
