// What Rabbet reads of the machine: its CPU quota, its affinity, and commands in variables.
#include <gmock/gmock.h>
#include <gtest/gtest.h>
#include <sched.h>

#include <thread>

#include "error_of.h"
#include "support/affinity.h"
#include "support/command_line.h"
#include "support/cpu_quota.h"
#include "support/files.h"
#include "support/free_memory.h"
#include "support/parallel.h"

namespace rabbet {
namespace {

using testing::ElementsAre;
using testing::HasSubstr;

class CpuQuota : public testing::Test {
 protected:
  void write(const std::string& path, const std::string& text) const {
    write_file(root_.path() / path, text + "\n");
  }
  std::optional<int> quota() const { return read_cpu_quota(root_.path()); }

  TemporaryFolder root_;
};

TEST(FreeMemory, IsWhatTheMachineAndTheContainerLeave) {
  const TemporaryFolder root;
  write_file(root.path() / "proc/meminfo", "MemFree: 10 kB\nMemAvailable: 2000 kB\n");
  write_file(root.path() / "sys/fs/cgroup/memory.max", "max\n");
  EXPECT_EQ(free_memory(root.path()), 2000 * 1024);
  write_file(root.path() / "sys/fs/cgroup/memory.max", "9000\n");
  write_file(root.path() / "sys/fs/cgroup/memory.stat", "anon 4000\nfile 5000\n");
  EXPECT_EQ(free_memory(root.path()), 5000);
}

TEST_F(CpuQuota, IsTheLeastOfNestedGroupsInVersion2) {
  EXPECT_EQ(quota(), std::nullopt);
  write("proc/self/mountinfo", "30 23 0:26 / /sys/fs/cgroup rw shared:4 - cgroup2 cgroup2 rw");
  write("proc/self/cgroup", "0::/pods/pod/container");
  write("sys/fs/cgroup/pods/pod/container/cpu.max", "max 100000");
  EXPECT_EQ(quota(), std::nullopt);
  write("sys/fs/cgroup/pods/cpu.max", "250000 100000");
  EXPECT_EQ(quota(), 3);
  write("sys/fs/cgroup/pods/pod/container/cpu.max", "800000 100000");
  EXPECT_EQ(quota(), 3);
  write("sys/fs/cgroup/pods/pod/cpu.max", "10000 100000");
  EXPECT_EQ(quota(), 1);
}

TEST_F(CpuQuota, IsFoundWhereVersion1MountsTheContainersOwnGroup) {
  write("proc/self/mountinfo",
        "40 30 0:31 /docker/id /sys/fs/cgroup/cpuset ro - cgroup cgroup rw,cpuset\n"
        "41 30 0:32 /docker/id /sys/fs/cgroup/cpu\\040time ro - cgroup cgroup rw,cpu,cpuacct");
  write("proc/self/cgroup", "5:cpuset:/other\n4:cpu,cpuacct:/docker/id/job\n0::/");
  write("sys/fs/cgroup/cpu time/job/cpu.cfs_quota_us", "-1");
  write("sys/fs/cgroup/cpu time/job/cpu.cfs_period_us", "100000");
  EXPECT_EQ(quota(), std::nullopt);
  write("sys/fs/cgroup/cpu time/cpu.cfs_quota_us", "200000");
  write("sys/fs/cgroup/cpu time/cpu.cfs_period_us", "50000");
  EXPECT_EQ(quota(), 4);
}

int cores_of_this_thread() {
  cpu_set_t cores;
  sched_getaffinity(0, sizeof(cores), &cores);
  return CPU_COUNT(&cores);
}

TEST(Affinity, APinnedThreadStillHasTheCoresOfItsProcess) {
  const std::size_t usable = usable_cores();
  const int allowed = cores_of_this_thread();
  std::thread([&] {
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    ASSERT_EQ(sched_setaffinity(0, sizeof(one), &one), 0);
    EXPECT_EQ(usable_cores(), usable);
    run_in_parallel(1, [&](std::size_t) { EXPECT_EQ(cores_of_this_thread(), allowed); }, {});
    EXPECT_EQ(cores_of_this_thread(), 1);
  }).join();
}

TEST(CommandLine, SplitsAtBlanksAndExpandsNothing) {
  EXPECT_THAT(split_command(" ccache  g++\t-m64 ", "CXX"), ElementsAre("ccache", "g++", "-m64"));
  EXPECT_THAT(split_command(R"('/my tools/g++' a\ b "-DX=\"$HOME\"" ;)", "CXX"),
              ElementsAre("/my tools/g++", "a b", "-DX=\"$HOME\"", ";"));
  EXPECT_THAT(test::error_of([] { split_command("g++ 'a", "CXX"); }), HasSubstr("CXX has a quote"));
  EXPECT_THAT(test::error_of([] { split_command(" ", "CXX"); }), HasSubstr("CXX is blank"));
}

TEST(CommandLine, APathWithBlanksIsOneWord) {
  const TemporaryFolder folder;
  const std::string path = folder.path() / "my tools" / "g++";
  write_file(path, "");
  EXPECT_THAT(split_command(path, "CXX"), ElementsAre(path));
}

}  // namespace
}  // namespace rabbet
