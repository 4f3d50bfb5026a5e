//! From 8-bit pixels to the numbers that a network takes.

use rayon::prelude::*;

use crate::Image;

/// What each level of red, green and blue becomes.
#[derive(Clone)]
pub struct Levels([[f32; 256]; 3]);

impl Levels {
    /// From the value of each level and channel.
    pub fn new(value: impl Fn(u8, usize) -> f32) -> Self {
        Self(std::array::from_fn(|channel| {
            std::array::from_fn(|level| value(level as u8, channel))
        }))
    }

    /// The values of each pixel of `image`, in its order.
    pub fn pixels(&self, image: &Image) -> Vec<f32> {
        let levels = image.rgb().iter().zip(self.0.iter().cycle());
        levels
            .map(|(&level, table)| table[usize::from(level)])
            .collect()
    }

    /// The square patches of `side` that tile `image`, in raster order. Each goes channel by channel.
    pub fn patches(&self, image: &Image, side: usize) -> Vec<f32> {
        let count = image.rgb().len() / (3 * side * side);
        let places: Vec<u32> = (0..count as u32).collect();
        self.listed_patches(image, side, &places, Vec::new())
    }

    /// Those of the [`patches`](Self::patches) that `places` lists. `values` is only reused as memory.
    pub fn listed_patches(
        &self,
        image: &Image,
        side: usize,
        places: &[u32],
        mut values: Vec<f32>,
    ) -> Vec<f32> {
        let (pixels, width) = (image.rgb().as_chunks::<3>().0, image.width() as usize);
        let (across, area) = (width / side, side * side);
        values.resize(places.len() * 3 * area, 0.0);
        let each = values.par_chunks_mut(3 * area).zip(places);
        each.for_each(|(patch, &place)| {
            let corner = (place as usize / across * width + place as usize % across) * side;
            let (red, rest) = patch.split_at_mut(area);
            let (green, blue) = rest.split_at_mut(area);
            let [reds, greens, blues] = &self.0;
            for y in 0..side {
                let line = &pixels[corner + y * width..][..side];
                let red = &mut red[y * side..][..side];
                let green = &mut green[y * side..][..side];
                let blue = &mut blue[y * side..][..side];
                for x in 0..side {
                    red[x] = reds[usize::from(line[x][0])];
                    green[x] = greens[usize::from(line[x][1])];
                    blue[x] = blues[usize::from(line[x][2])];
                }
            }
        });
        values
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_patch_goes_channel_by_channel_through_each_ones_table() {
        let image = Image::from_rgb(6, 4, (0..72).collect()).unwrap();
        let levels = Levels::new(|level, channel| f32::from(level) + 100.0 * channel as f32);
        let fifth = [42, 45, 60, 63, 143, 146, 161, 164, 244, 247, 262, 265].map(|it| it as f32);
        assert_eq!(levels.patches(&image, 2)[4 * 12..][..12], fifth);
        assert_eq!(levels.listed_patches(&image, 2, &[4], vec![1.0; 99]), fifth);
        assert_eq!(levels.pixels(&image)[3..6], [3.0, 104.0, 205.0]);
    }
}
