// Maps the levels of uint8 images through a table that a rule makes for each image and channel.
// Histograms and tables have LEVELS entries for each of `most_channels` channels of each job.
#include "jobs.cuh"

constexpr int LEVELS = 256;
constexpr int CHANNELS_AT_ONCE = 4;

// `cpu.colour.levels.Rule`.
enum Rule : int { KEEP, SCALE, MASK, INVERT_FROM, RAISE_DARK, EQUALIZE, STRETCH, CONTRAST };

struct Mapping {
  Rule rule;
  float parameter;
};

extern "C" __global__ void count_levels(int blocks, const uint8_t* __restrict__ in, const Job* __restrict__ jobs,
                                        const Mapping* __restrict__ mappings, int most_channels,
                                        uint32_t* counts) {
  __shared__ uint32_t own[CHANNELS_AT_ONCE * LEVELS];
  const RowShare share(blocks);
  if (mappings[share.row].rule < EQUALIZE) return;
  const Place image = jobs[share.row].source;
  const int channels = image.channels;
  for (int first = 0; first < channels; first += CHANNELS_AT_ONCE) {
    const int group = channels - first < CHANNELS_AT_ONCE ? channels - first : CHANNELS_AT_ONCE;
    for (int bin = threadIdx.x; bin < group * LEVELS; bin += blockDim.x) own[bin] = 0;
    __syncthreads();
    for (int64_t at = share.first; at < image.pixels(); at += share.step) {
      const uint8_t* pixel = in + image.start + at * channels + first;
      for (int c = 0; c < group; c++) atomicAdd(&own[c * LEVELS + pixel[c]], 1u);
    }
    __syncthreads();
    uint32_t* total = counts + (share.row * most_channels + first) * LEVELS;
    for (int bin = threadIdx.x; bin < group * LEVELS; bin += blockDim.x) {
      if (own[bin]) atomicAdd(&total[bin], own[bin]);
    }
  }
}

__device__ float mean_luma(const uint32_t* counts, int64_t pixels) {
  const float weights[3] = {0.299f, 0.587f, 0.114f};
  float luma = 0;
  for (int c = 0; c < 3; c++) {
    uint64_t sum = 0;
    for (int level = 0; level < LEVELS; level++) sum += uint64_t(level) * counts[c * LEVELS + level];
    luma += times(float(double(sum) / double(pixels)), weights[c]);
  }
  return luma;
}

// Where `level` goes when the darkest level that occurs goes to 0 and the brightest to 255.
__device__ float spread(Rule rule, const uint32_t* counts, int64_t pixels, int level) {
  int darkest = LEVELS, brightest = 0;
  int64_t up_to_level = 0;
  for (int other = 0; other < LEVELS; other++) {
    if (counts[other] && darkest == LEVELS) darkest = other;
    if (counts[other]) brightest = other;
    if (other <= level) up_to_level += counts[other];
  }
  if (darkest >= brightest) return level;
  if (rule == STRETCH) return times(level - darkest, 255.f / float(brightest - darkest));
  return rintf(times(up_to_level - counts[darkest], 255.f / float(pixels - counts[darkest])));
}

// One block a job and channel, one thread a level.
extern "C" __global__ void make_tables(const Job* __restrict__ jobs, const Mapping* __restrict__ mappings,
                                       int most_channels, const uint32_t* __restrict__ counts,
                                       uint8_t* __restrict__ tables) {
  const int job = blockIdx.x / most_channels, level = threadIdx.x;
  const int64_t pixels = jobs[job].source.pixels();
  const Rule rule = mappings[job].rule;
  const float parameter = mappings[job].parameter;
  float mapped = level;
  if (rule == SCALE) {
    mapped = times(level, parameter);
  } else if (rule == MASK) {
    mapped = level & int(parameter);
  } else if (rule == INVERT_FROM) {
    mapped = level < parameter ? level : 255 - level;
  } else if (rule == RAISE_DARK) {
    mapped = level < 128 ? level + parameter : level;
  } else if (rule == EQUALIZE || rule == STRETCH) {
    mapped = spread(rule, counts + int64_t(blockIdx.x) * LEVELS, pixels, level);
  } else if (rule == CONTRAST) {
    const float centre = mean_luma(counts + int64_t(job) * most_channels * LEVELS, pixels);
    mapped = centre + times(level - centre, parameter);
  }
  tables[global_thread()] = saturate<uint8_t>(mapped);
}

extern "C" __global__ void look_up(int blocks, const uint8_t* __restrict__ in, const Job* __restrict__ jobs,
                                   int most_channels, const uint8_t* __restrict__ tables,
                                   uint8_t* __restrict__ out) {
  const RowShare share(blocks);
  const Job job = jobs[share.row];
  const int channels = job.source.channels;
  in += job.source.start;
  out += job.target.start;
  tables += share.row * most_channels * LEVELS;
  for (int64_t at = share.first; at < job.target.pixels(); at += share.step) {
    for (int c = 0; c < channels; c++) out[at * channels + c] = tables[c * LEVELS + in[at * channels + c]];
  }
}
