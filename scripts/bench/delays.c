// delays PACKET_US SYNC_US COMMAND...
// Runs a command, and delays each fsync and fdatasync of all its descendants, and each packet that iptables sends to
// queue 0. Unlike a preloaded library, this works for Go programs too. Packets stay in the kernel, and are not copied.
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <err.h>
#include <errno.h>
#include <linux/filter.h>
#include <linux/netfilter.h>
#include <linux/netfilter/nfnetlink_queue.h>
#include <linux/netlink.h>
#include <linux/seccomp.h>
#include <poll.h>
#include <signal.h>
#include <stddef.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/ioctl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#define MOST_WAITING 65536
#define NEVER INT64_MAX

// Packets or syncs that wait. All have the same delay, so they are due in the order in which they came.
struct waiting {
  struct { uint64_t id; int64_t dueNs; } items[MOST_WAITING];
  uint64_t first, end;
  int64_t delayNs;
};

static struct waiting packets, syncs;

static int64_t nowNs(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000000LL + now.tv_nsec;
}

static void add(struct waiting *waiting, uint64_t id) {
  if (waiting->end - waiting->first == MOST_WAITING) errx(1, "over %d packets or syncs are waiting", MOST_WAITING);
  waiting->items[waiting->end % MOST_WAITING].id = id;
  waiting->items[waiting->end++ % MOST_WAITING].dueNs = nowNs() + waiting->delayNs;
}

static int64_t dueNs(struct waiting *waiting) {
  return waiting->first == waiting->end ? NEVER : waiting->items[waiting->first % MOST_WAITING].dueNs;
}

static uint64_t take(struct waiting *waiting) { return waiting->items[waiting->first++ % MOST_WAITING].id; }

// A request to queue 0. `attributes` is a struct of netlink attributes, each a header and its value.
static void request(int queue, int type, const void *attributes, size_t size) {
  struct { struct nlmsghdr header; struct nfgenmsg queue; char attributes[64]; } message = {0};
  message.header.nlmsg_len = NLMSG_LENGTH(sizeof message.queue + size);
  message.header.nlmsg_type = NFNL_SUBSYS_QUEUE << 8 | type;
  message.header.nlmsg_flags = NLM_F_REQUEST;
  memcpy(message.attributes, attributes, size);
  if (send(queue, &message, message.header.nlmsg_len, 0) < 0) err(1, "cannot write to the packet queue");
}

#define ATTRIBUTE(Value) struct { struct nlattr header; Value value; } __attribute__((aligned(NLA_ALIGNTO)))
#define HEADER(type, Value) {NLA_HDRLEN + sizeof(Value), type}

static int openPacketQueue(void) {
  int queue = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER), bufferBytes = 32 << 20;
  if (queue < 0) err(1, "cannot open the packet queue");
  if (setsockopt(queue, SOL_SOCKET, SO_RCVBUFFORCE, &bufferBytes, sizeof bufferBytes) < 0)
    setsockopt(queue, SOL_SOCKET, SO_RCVBUF, &bufferBytes, sizeof bufferBytes);
  struct {
    ATTRIBUTE(struct nfqnl_msg_config_cmd) bind;
    ATTRIBUTE(struct nfqnl_msg_config_params) copy;
    ATTRIBUTE(uint32_t) length, mask, flags;
  } settings = {
      {HEADER(NFQA_CFG_CMD, struct nfqnl_msg_config_cmd), {.command = NFQNL_CFG_CMD_BIND}},
      {HEADER(NFQA_CFG_PARAMS, struct nfqnl_msg_config_params), {.copy_mode = NFQNL_COPY_META}},
      {HEADER(NFQA_CFG_QUEUE_MAXLEN, uint32_t), htonl(MOST_WAITING)},
      {HEADER(NFQA_CFG_MASK, uint32_t), htonl(NFQA_CFG_F_GSO)},
      {HEADER(NFQA_CFG_FLAGS, uint32_t), htonl(NFQA_CFG_F_GSO)},
  };
  request(queue, NFQNL_MSG_CONFIG, &settings, sizeof settings);
  return queue;
}

static void readPackets(int queue) {
  // The kernel puts the packet's id first.
  struct { struct nlmsghdr header; struct nfgenmsg queue; ATTRIBUTE(uint32_t) id; char rest[512]; } message;
  while (recv(queue, &message, sizeof message, MSG_DONTWAIT) > 0) {
    if (message.header.nlmsg_type == NLMSG_ERROR) errx(1, "the kernel refuses to queue packets");
    add(&packets, message.id.value);
  }
  if (errno != EAGAIN) err(1, "cannot read the packet queue");
}

static void releasePackets(int queue) {
  int64_t now = nowNs();
  if (dueNs(&packets) > now) return;
  ATTRIBUTE(struct nfqnl_msg_verdict_hdr) verdict = {
      HEADER(NFQA_VERDICT_HDR, struct nfqnl_msg_verdict_hdr), {.verdict = htonl(NF_ACCEPT)}};
  while (dueNs(&packets) <= now) verdict.value.id = take(&packets);
  request(queue, NFQNL_MSG_VERDICT_BATCH, &verdict, sizeof verdict);
}

// From now on every sync of this process and its descendants waits for an answer on the returned descriptor.
static int interceptSyncs(void) {
  struct sock_filter rules[] = {
      BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr)),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fsync, 2, 0),
      BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_fdatasync, 1, 0),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
      BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_USER_NOTIF),
  };
  struct sock_fprog filter = {sizeof rules / sizeof *rules, rules};
  // A signal, such as Go's for preemption, would otherwise begin the wait again.
  int flags = SECCOMP_FILTER_FLAG_NEW_LISTENER | SECCOMP_FILTER_FLAG_WAIT_KILLABLE_RECV | SECCOMP_FILTER_FLAG_SPEC_ALLOW;
  int listener = syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, flags, &filter);
  if (listener < 0) err(1, "cannot intercept syncs");
  return listener;
}

static void readSync(int listener) {
  struct seccomp_notif sync = {0};
  if (ioctl(listener, SECCOMP_IOCTL_NOTIF_RECV, &sync) == 0) add(&syncs, sync.id);
}

static void releaseSyncs(int listener) {
  while (dueNs(&syncs) <= nowNs()) {
    struct seccomp_notif_resp answer = {.id = take(&syncs), .flags = SECCOMP_USER_NOTIF_FLAG_CONTINUE};
    ioctl(listener, SECCOMP_IOCTL_NOTIF_SEND, &answer);
  }
}

static pid_t child;
static void passOn(int signal) { kill(child, signal); }

int main(int count, char **words) {
  if (count < 4) errx(2, "usage: delays PACKET_US SYNC_US COMMAND...");
  packets.delayNs = 1000 * atoll(words[1]);
  syncs.delayNs = 1000 * atoll(words[2]);
  int queue = openPacketQueue(), listener = interceptSyncs();
  if ((child = fork()) < 0) err(1, "cannot fork");
  if (child == 0) execvp(words[3], words + 3), err(1, "cannot run %s", words[3]);
  // The command needs its packets and syncs while it stops. A terminal sends Ctrl-C to the command as well.
  signal(SIGINT, SIG_IGN);
  signal(SIGTERM, passOn);
  // Waking late would lengthen the delays.
  prctl(PR_SET_TIMERSLACK, 1);
  setpriority(PRIO_PROCESS, 0, -20);
  struct pollfd inputs[] = {{queue, POLLIN}, {listener, POLLIN}, {syscall(SYS_pidfd_open, child, 0), POLLIN}};
  while (inputs[2].revents == 0) {
    int64_t nextNs = dueNs(&packets) < dueNs(&syncs) ? dueNs(&packets) : dueNs(&syncs), waitNs = nextNs - nowNs();
    struct timespec wait = {0, waitNs > 0 ? waitNs : 0};
    if (ppoll(inputs, 3, nextNs == NEVER ? NULL : &wait, NULL) < 0) continue;
    if (inputs[0].revents) readPackets(queue);
    if (inputs[1].revents) readSync(listener);
    releasePackets(queue);
    releaseSyncs(listener);
  }
  int status;
  waitpid(child, &status, 0);
  return WIFEXITED(status) ? WEXITSTATUS(status) : 1;
}
