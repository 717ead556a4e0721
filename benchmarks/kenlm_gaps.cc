// The peer of kenlm_peer.py: gap posteriors from KenLM's queries, on its quickest structure.
//
// Arguments: an ARPA file whose words are ranks, the number of candidates, and a file with a line for each
// event: its gold rank, then four ranks on each side of the gap, where -1 is outside the line.
// Each line of input, "all" or "pruned", scores the events, and prints the CPU seconds and each NLL.

#include <algorithm>
#include <cmath>
#include <ctime>
#include <fstream>
#include <iostream>
#include <string>
#include <vector>

#include "lm/model.hh"

using lm::WordIndex;
using lm::ngram::ProbingModel;
using lm::ngram::State;

constexpr int kReach = 4;

struct Event {
  int gold;
  bool starts_line;
  std::vector<WordIndex> left, right;
};

std::vector<Event> ReadEvents(const char *path, const ProbingModel &model) {
  std::vector<Event> events;
  std::ifstream file(path);
  for (Event event{}; file >> event.gold; events.push_back(event), event = Event{}) {
    for (int place = 0, rank; place < 2 * kReach && file >> rank; ++place) {
      auto &side = place < kReach ? event.left : event.right;
      if (rank >= 0) side.push_back(model.GetVocabulary().Index(std::to_string(rank)));
    }
    event.starts_line = event.left.size() < kReach;
    if (event.right.size() < kReach) event.right.push_back(model.GetVocabulary().EndSentence());
  }
  return events;
}

// With `pruned`, a candidate's queries stop once the state has forgotten it. The rest is the same for all.
float Nll(const ProbingModel &model, const Event &event, const std::vector<WordIndex> &candidates, bool pruned) {
  State before = event.starts_line ? model.BeginSentenceState() : model.NullContextState(), states[2];
  for (WordIndex word : event.left) {
    model.Score(before, word, states[0]);
    before = states[0];
  }
  const std::size_t after = event.right.size();
  std::vector<float> rest(after + 1), logits(candidates.size());
  states[0] = model.NullContextState();
  for (std::size_t j = 0; j < after; ++j) rest[j] = model.Score(states[j % 2], event.right[j], states[1 - j % 2]);
  for (std::size_t j = after; j-- > 0;) rest[j] += rest[j + 1];

  for (std::size_t t = 0; t < candidates.size(); ++t) {
    float total = model.Score(before, candidates[t], states[0]);
    std::size_t j = 0;
    for (; j < after && (!pruned || states[j % 2].length > j); ++j)
      total += model.Score(states[j % 2], event.right[j], states[1 - j % 2]);
    logits[t] = (total + rest[j]) * static_cast<float>(M_LN10);
  }
  const float top = *std::max_element(logits.begin(), logits.end());
  float sum = 0;
  for (float logit : logits) sum += std::exp(logit - top);
  return std::log(sum) + top - logits[event.gold];
}

int main(int, char **arguments) {
  lm::ngram::Config config;
  config.messages = nullptr;
  const ProbingModel model(arguments[1], config);
  std::vector<WordIndex> candidates(std::stoi(arguments[2]));
  for (std::size_t t = 0; t < candidates.size(); ++t) candidates[t] = model.GetVocabulary().Index(std::to_string(t));
  const std::vector<Event> events = ReadEvents(arguments[3], model);
  for (std::string mode; std::getline(std::cin, mode);) {
    std::vector<float> nll;
    const std::clock_t start = std::clock();
    for (const Event &event : events) nll.push_back(Nll(model, event, candidates, mode == "pruned"));
    std::cout << static_cast<double>(std::clock() - start) / CLOCKS_PER_SEC;
    for (float value : nll) std::cout << ' ' << value;
    std::cout << std::endl;
  }
}
