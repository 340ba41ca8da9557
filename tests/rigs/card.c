/* A sound card for libasound, in user space: a capture PCM and a mixer, kept in files that alsa.py writes.
 *
 * In the folder $DUOMIC_CARD:
 *   sound     raw frames. Replacing the file starts the new sound.
 *   playback  optional: S16_LE stereo, as long as the sound. It goes to the FIFO `reference` in step with it.
 *   state     shared memory: struct state
 *   controls  shared memory: struct control[]
 * Preloading this library also makes it card 0, as no /dev/snd is needed.
 */
#include <alsa/asoundlib.h>
#include <alsa/control_external.h>
#include <alsa/pcm_external.h>
#include <sys/file.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/timerfd.h>

enum { WELL, OVERRUN, BUSY, UNPLUGGED, ERRORS, OVERRUNS, STALL, HANG };
struct state { int64_t fault, rate, format, channels, paced, loop, version, position; char id[16]; };
struct control { char name[44]; int type, count, highest, stuck, value[2], lowest_cdb, step_cdb; };

static int open_file(const char *name, int flags) {
    char path[4096];
    snprintf(path, sizeof path, "%s/%s", getenv("DUOMIC_CARD"), name);
    return open(path, flags | O_CLOEXEC);
}

static void *map_file(const char *name, size_t *size) {
    struct stat facts;
    int fd = open_file(name, O_RDWR);
    fstat(fd, &facts);
    void *memory = mmap(NULL, *size = facts.st_size, PROT_READ | PROT_WRITE, MAP_SHARED, fd, 0);
    close(fd);
    return memory;
}

static volatile struct state *shared(void) {
    static struct state *state;
    static char folder[4096];
    size_t size;
    if (getenv("DUOMIC_CARD") && strcmp(folder, getenv("DUOMIC_CARD")))
        strcpy(folder, getenv("DUOMIC_CARD")), state = map_file("state", &size);
    return state;
}

int snd_card_next(int *card) {
    *card = *card < 0 && shared()->fault != UNPLUGGED ? 0 : -1;
    return 0;
}

struct capture { snd_pcm_ioplug_t io; double started; char *sound; size_t size; int64_t version, taken; int lock, playback, reference; };

static double now(void) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    return time.tv_sec + time.tv_nsec * 1e-9;
}

static int start(snd_pcm_ioplug_t *io) {
    struct capture *c = io->private_data;
    long period = 1e9 * io->period_size / io->rate + 1;
    c->started = now(), c->taken = 0;
    struct itimerspec ticks = {{0, period}, {0, shared()->paced ? period : 1}};
    return timerfd_settime(io->poll_fd, 0, &ticks, NULL);
}

static int stop(snd_pcm_ioplug_t *io) { return 0; }

/* Whole periods that are ready. */
static int64_t waiting(snd_pcm_ioplug_t *io) {
    struct capture *c = io->private_data;
    if (shared()->fault == STALL) return 0;
    if (!shared()->paced) return io->period_size;
    return (int64_t)((now() - c->started) * io->rate / io->period_size) * io->period_size - c->taken;
}

static snd_pcm_sframes_t pointer(snd_pcm_ioplug_t *io) {
    struct capture *c = io->private_data;
    if (io->state != SND_PCM_STATE_RUNNING) return 0;
    if (shared()->fault == OVERRUN) return shared()->fault = WELL, -EPIPE;
    if (shared()->fault == OVERRUNS || waiting(io) >= (int64_t)io->buffer_size) return -EPIPE;
    return (c->taken + waiting(io)) % io->buffer_size;
}

static int revents(snd_pcm_ioplug_t *io, struct pollfd *fds, unsigned count, unsigned short *events) {
    uint64_t ticks;
    if (waiting(io) < 2 * (int64_t)io->period_size && (shared()->paced || shared()->fault == STALL))
        if (read(io->poll_fd, &ticks, sizeof ticks) < 0) ticks = 0;
    *events = waiting(io) ? POLLIN : 0;
    return 0;
}

static void play(struct capture *c, size_t at, size_t frames) {
    int32_t stereo[frames];
    ssize_t size = pread(c->playback, stereo, sizeof stereo, at * sizeof *stereo);
    if (size > 0 && write(c->reference, stereo, size) < 0) return; /* a full FIFO drops it */
}

static snd_pcm_sframes_t transfer(snd_pcm_ioplug_t *io, const snd_pcm_channel_area_t *areas,
                                  snd_pcm_uframes_t offset, snd_pcm_uframes_t frames) {
    struct capture *c = io->private_data;
    volatile struct state *state = shared();
    if (state->fault == HANG) {
        while (state->fault == HANG) usleep(20000);
        return -EIO;
    }
    if (state->fault == UNPLUGGED) return -ENODEV;
    if (state->fault == ERRORS || state->fault == BUSY) return -EIO;
    if (c->version != state->version) {
        if (c->sound) munmap(c->sound, c->size), state->position = 0;
        c->version = state->version;
        c->sound = map_file("sound", &c->size);
    }
    size_t width = areas->step / 8, length = c->size / width;
    char *out = (char *)areas->addr + offset * width;
    memset(out, 0, frames * width);
    for (size_t done = 0, run; done < frames; done += run) {
        size_t at = state->position + done;
        if (state->loop) at %= length;
        if (at >= length) break;
        run = frames - done < length - at ? frames - done : length - at;
        memcpy(out + done * width, c->sound + at * width, run * width);
        if (c->playback >= 0) play(c, at, run);
    }
    state->position += frames, c->taken += frames;
    return frames;
}

static int close_capture(snd_pcm_ioplug_t *io) {
    struct capture *c = io->private_data;
    if (c->sound) munmap(c->sound, c->size);
    close(io->poll_fd), close(c->lock), close(c->playback), close(c->reference), free(c);
    return 0;
}

SND_PCM_PLUGIN_DEFINE_FUNC(card) {
    static const snd_pcm_ioplug_callback_t callbacks = {.start = start, .stop = stop, .pointer = pointer,
        .transfer = transfer, .poll_revents = revents, .close = close_capture};
    volatile struct state *state = shared();
    if (state->fault == UNPLUGGED) return -ENODEV;
    int lock = open_file("state", O_RDONLY);
    if (state->fault == BUSY || flock(lock, LOCK_EX | LOCK_NB)) return close(lock), -EBUSY;
    struct capture *c = calloc(1, sizeof *c);
    c->lock = lock;
    c->playback = open_file("playback", O_RDONLY), c->reference = open_file("reference", O_RDWR | O_NONBLOCK);
    c->io = (snd_pcm_ioplug_t){.version = SND_PCM_IOPLUG_VERSION, .name = "card", .callback = &callbacks,
        .private_data = c, .poll_fd = timerfd_create(CLOCK_MONOTONIC, TFD_NONBLOCK | TFD_CLOEXEC),
        .poll_events = POLLIN};
    int error = snd_pcm_ioplug_create(&c->io, name, stream, mode);
    if (error) return error;
    unsigned access = SND_PCM_ACCESS_RW_INTERLEAVED, format = state->format;
    snd_pcm_ioplug_set_param_list(&c->io, SND_PCM_IOPLUG_HW_ACCESS, 1, &access);
    snd_pcm_ioplug_set_param_list(&c->io, SND_PCM_IOPLUG_HW_FORMAT, 1, &format);
    snd_pcm_ioplug_set_param_minmax(&c->io, SND_PCM_IOPLUG_HW_RATE, state->rate, state->rate);
    snd_pcm_ioplug_set_param_minmax(&c->io, SND_PCM_IOPLUG_HW_CHANNELS, state->channels, state->channels);
    snd_pcm_ioplug_set_param_minmax(&c->io, SND_PCM_IOPLUG_HW_PERIOD_BYTES, 64, 1 << 17);
    snd_pcm_ioplug_set_param_minmax(&c->io, SND_PCM_IOPLUG_HW_PERIODS, 2, 255);
    *pcmp = c->io.pcm;
    return 0;
}
SND_PCM_PLUGIN_SYMBOL(card);

static struct control *controls;
static size_t controls_size;

static int count(snd_ctl_ext_t *ext) { return controls_size / sizeof *controls; }

static int list(snd_ctl_ext_t *ext, unsigned key, snd_ctl_elem_id_t *id) {
    snd_ctl_elem_id_set_interface(id, SND_CTL_ELEM_IFACE_MIXER);
    snd_ctl_elem_id_set_name(id, controls[key].name);
    return 0;
}

static snd_ctl_ext_key_t find(snd_ctl_ext_t *ext, const snd_ctl_elem_id_t *id) {
    for (int key = 0; key < count(ext); key++)
        if (!strcmp(controls[key].name, snd_ctl_elem_id_get_name(id)) && !snd_ctl_elem_id_get_index(id)) {
            snd_ctl_elem_id_set_numid((snd_ctl_elem_id_t *)id, key + 1); /* as the kernel does: dB scales need it */
            return key;
        }
    return SND_CTL_EXT_KEY_NOT_FOUND;
}

static int attribute(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, int *type, unsigned *access, unsigned *values) {
    *type = controls[key].type, *access = SND_CTL_EXT_ACCESS_READWRITE, *values = controls[key].count;
    if (controls[key].step_cdb) *access |= SND_CTL_EXT_ACCESS_TLV_READ | SND_CTL_EXT_ACCESS_TLV_CALLBACK;
    return 0;
}

static int decibels(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, int write, unsigned numid, unsigned *tlv, unsigned size) {
    unsigned scale[] = {SND_CTL_TLVT_DB_SCALE, 2 * sizeof(int), controls[key].lowest_cdb, controls[key].step_cdb};
    memcpy(tlv, scale, sizeof scale);
    return 0;
}

static int range(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, long *lowest, long *highest, long *step) {
    *lowest = *step = 0, *highest = controls[key].highest;
    return 0;
}

static int choices(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned *items) {
    *items = controls[key].highest + 1;
    return 0;
}

static int choice(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, unsigned item, char *name, size_t size) {
    snprintf(name, size, "Choice %c", 'A' + item);
    return 0;
}

#define ACCESSORS(kind, type) \
    static int read_##kind(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, type *values) { \
        for (int i = 0; i < controls[key].count; i++) values[i] = controls[key].value[i]; \
        return 0; \
    } \
    static int write_##kind(snd_ctl_ext_t *ext, snd_ctl_ext_key_t key, type *values) { \
        for (int i = 0; i < controls[key].count && !controls[key].stuck; i++) controls[key].value[i] = values[i]; \
        return 0; /* as the kernel does: alsactl takes anything else for a failure */ \
    }
ACCESSORS(integer, long)
ACCESSORS(choice, unsigned)

static void close_mixer(snd_ctl_ext_t *ext) { free(ext); }

SND_CTL_PLUGIN_DEFINE_FUNC(card) {
    static const snd_ctl_ext_callback_t callbacks = {.elem_count = count, .elem_list = list, .find_elem = find,
        .get_attribute = attribute, .get_integer_info = range, .get_enumerated_info = choices,
        .get_enumerated_name = choice, .read_integer = read_integer, .write_integer = write_integer,
        .read_enumerated = read_choice, .write_enumerated = write_choice, .close = close_mixer};
    if (shared()->fault == UNPLUGGED) return -ENODEV;
    if (controls) munmap(controls, controls_size);
    controls = map_file("controls", &controls_size);
    snd_ctl_ext_t *ext = calloc(1, sizeof *ext);
    ext->version = SND_CTL_EXT_VERSION, ext->poll_fd = -1, ext->callback = &callbacks, ext->tlv.c = decibels;
    memcpy(ext->id, (char *)shared()->id, sizeof ext->id);
    int error = snd_ctl_ext_create(ext, name, mode);
    *handlep = ext->handle;
    return error;
}
SND_CTL_PLUGIN_SYMBOL(card);
