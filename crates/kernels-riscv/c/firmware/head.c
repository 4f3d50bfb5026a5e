// On the first core of a column, its *head*, B walks the command buffer for that column, and meets the other heads
// after each command. The first head also takes jobs from the host and answers it.
#include "firmware/firmware.h"
#include "firmware/prefetch.h"

#if RISC_B

_Static_assert(DOWNLOAD_BYTES <= ARENA_END - ARENA_START, "a download passes through the arena");

static uint32_t epoch;

// Starts reading all of a command but its epoch, which would start it.
static void fetch_command(const job_t *job, uint32_t index, uint32_t slot) {
    index += job->first;
    noc_read_packet(bank_nodes[index % self.banks], job->address + index / self.banks * COMMAND_BYTES, slot,
                    offsetof(command_t, epoch));
}

// Tells every head, the farthest round the torus first, that this column has finished.
static void announce_column(void) {
    noc_claim(INCREMENTER);
    INITIATOR(INCREMENTER, NIU_TARGET_LOW) = (uint32_t)&mailbox.columns_arrived;
    uint32_t col = self.col;
    do {
        col = (col ? col : self.cols) - 1;
        const uint32_t node = core_nodes[col];
        noc_claim(INCREMENTER);
        INITIATOR(INCREMENTER, NIU_TARGET_NODE) = node;
        noc_go(INCREMENTER);
    } while (col != self.col);
    noc_issued.atomics += self.cols;
}

// Spends the wait at a barrier on the next command's weights, as far as its flags in `kernel` allow.
static void prefetch_until(barrier_t barrier, uint32_t kernel) {
    const matmul_args_t *args = (const matmul_args_t *)command_of(epoch + 1)->arguments;
    bool has_more = kernel & (PREFETCH_TO_HEAD | PREFETCH_TO_COLUMN);
    while (has_more && !is_passed(&barrier)) {
        has_more = matmul_prefetch(args, kernel & PREFETCH_TO_COLUMN, &barrier);
    }
    idle_until(barrier.counter, barrier.value);
}

// Returns once every core of the grid has finished this epoch.
static void join_grid(bool is_last) {
    const uint32_t next_kernel = is_last ? 0 : command_of(epoch + 1)->kernel;
    prefetch_until((barrier_t){&mailbox.cores_arrived.value, epoch * (self.rows - 1)}, next_kernel);
    announce_column();
    // A head that is already one command further may be counted in place of a slow packet, but it has seen them all.
    prefetch_until((barrier_t){&mailbox.columns_arrived.value, epoch * self.cols}, next_kernel);
}

// The bytes of one packet land in any order, so the epoch that starts the command follows it in a packet of its own.
static void start_column(void) {
    const uint32_t slot = command_slot(epoch);
    const uint32_t start = (uint32_t)&command_of(epoch)->epoch;
    const receivers_t column = line_receivers(1, self.rows - 1);
    publish(start, epoch);
    noc_wait_writes();
    noc_multicast_part(column, slot, slot, start - slot, false);
    noc_multicast_part(column, start, start, sizeof epoch, true);
}

static void replay(const job_t *job) {
    fetch_command(job, 0, command_slot(epoch + 1));
    noc_wait_reads();
    for (uint32_t next = 1; next <= job->count; next++) {
        epoch++;
        if (next == job->count) command_of(epoch)->kernel |= ENDS_REPLAY;
        start_column();

        if (next < job->count) fetch_command(job, next, command_slot(epoch + 1));
        run_command(epoch);
        stamp_finish();
        join_grid(next == job->count);
    }
    stamp_start(epoch + 1);
}

static void wake_other_heads(void) {
    const uint32_t job = (uint32_t)&mailbox.job;
    for (uint32_t col = 1; col < self.cols; col++) noc_write_packet(core_nodes[col], job, job, sizeof(job_t));
    noc_wait_writes();
    for (uint32_t col = 1; col < self.cols; col++) noc_increment(core_nodes[col], (uint32_t)&mailbox.doorbell);
}

// Aims the writer at the host buffer, which does not cross a multiple of 4 GiB, and returns its low address.
static uint32_t begin_host_writes(void) {
    noc_claim(WRITER);
    INITIATOR(WRITER, NIU_RETURN_NODE) = identity_in_l1->host_node;
    INITIATOR(WRITER, NIU_RETURN_HIGH) = identity_in_l1->host_address[1];
    return identity_in_l1->host_address[0];
}

// An orphan sends nothing: the memory is no longer ours.
static inline void write_to_host(uint32_t remote, uint32_t local, uint32_t bytes) {
    for (uint32_t done = 0; done < bytes; done += NIU_MAX_BYTES) {
        noc_claim(WRITER);
        if (mailbox.orphaned.value) break;
        noc_send(WRITER, local + done, remote + done, packet_bytes(bytes - done));
        noc_issued.writes++;
    }
}

static void finish_host_writes(void) {
    noc_wait_writes();
    INITIATOR(WRITER, NIU_RETURN_HIGH) = 0;
}

// A long write holds up the requests behind it. So most of a batch is sent in small writes between the requests for
// the next, and the rest while those land.
static void download(const job_t job) {
    enum { BATCH_BYTES = 4 * NIU_MAX_BYTES, COVER_BYTES = NIU_MAX_BYTES / 2 };
    const uint32_t host = begin_host_writes() + HOST_DATA;
    uint32_t asked = 0, landed = 0, sent = 0; // bytes
    for (uint32_t bank = 0; bank < self.banks; bank++) {
        noc_claim(READER);
        INITIATOR(READER, NIU_TARGET_NODE) = bank_nodes[bank];
        uint32_t remote = job.address;
        for (uint32_t run = 0; run < job.runs; run++) {
            for (uint32_t done = 0; done < job.count; done += NIU_MAX_BYTES) {
                const uint32_t bytes = packet_bytes(job.count - done);
                noc_claim(READER);
                noc_send(READER, remote + done, ARENA_START + asked, bytes);
                noc_issued.reads++;
                asked += bytes;
                if (sent + bytes + COVER_BYTES <= landed) {
                    write_to_host(host + sent, ARENA_START + sent, bytes);
                    sent += bytes;
                }
                if (asked - landed < BATCH_BYTES) continue;
                write_to_host(host + sent, ARENA_START + sent, landed - sent);
                noc_wait_reads();
                sent = landed;
                landed = asked;
            }
            remote += job.stride;
        }
    }
    noc_wait_reads();
    write_to_host(host + sent, ARENA_START + sent, asked - sent);
    finish_host_writes();
}

_Noreturn void lead_column(void) {
    const bool leader = self.col == 0;
    for (uint32_t jobs = 1;; jobs++) {
        idle_until(&mailbox.doorbell.value, jobs);
        const job_t job = mailbox.job;
        if (job.kind == JOB_KIND_DOWNLOAD) {
            download(job);
        } else {
            if (leader) wake_other_heads();
            replay(&job);
        }
        if (leader) {
            const uint32_t source = (uint32_t)&mailbox.completed;
            publish(source, jobs);
            write_to_host(begin_host_writes() + HOST_COMPLETION, source, sizeof jobs);
            finish_host_writes();
        }
    }
}

#endif
